"""Turning LLVM's language into machine code that can be called, through a cache on disk.

A kernel is written by a function `build`, whose arguments are called the *recipe*. The kernel's
name in the cache depends on that function, the recipe, the compiler and the machine, but not on the
learners' source. So all checkouts can share the cache, and after an edit to a learner only the
loops that changed are compiled again.
"""

import ctypes
import os
import sys
import threading
from collections.abc import Callable
from functools import cache
from typing import Any

from digitlab.core.cache import cache_folder, keep, recall
from digitlab.core.files import digest, source_digest
from digitlab.models.kernels.generate.builder import Source

Build = Callable[..., Source]
_COMPILER_AT_IMPORT = source_digest("models/kernels")
_compiling = threading.RLock()
_addresses: dict[tuple[Any, ...], int] = {}


def address_of(build: Build, *recipe: Any) -> int:
    """The address of the machine code for `build(*recipe)`, which is compiled if it is not cached.

    The code's name in the cache is made from the recipe's repr, so different recipes must have
    different reprs.
    """
    with _compiling:
        address = _addresses.get((build, recipe))
        if address is None:
            name = digest(_environment(), build.__module__, build.__name__, repr(recipe))
            file = cache_folder("kernels") / name
            machine_code = recall(file)
            if machine_code is None:
                machine_code = _compile(build(*recipe), name)
                # If the compiler was edited since its import, the name may not fit this code.
                if source_digest("models/kernels") == _COMPILER_AT_IMPORT:
                    keep(file, machine_code)
            address = _addresses[build, recipe] = _load(machine_code, name)
        return address


@cache
def function(arguments: int, build: Build, *recipe: Any) -> Callable[..., Any]:
    """The code for `build(*recipe)`, as a Python function that takes `arguments` integers.

    The function releases the GIL while it runs.
    """
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(address_of(build, *recipe))


def has_avx512() -> bool:
    """Whether the CPU to compile for has AVX-512, whose registers hold 16 floats."""
    _, features = _cpu()
    return "+avx512f" in features


def is_arm() -> bool:
    """Whether this process runs ARM code. It is False for an x86 Python that ARM emulates."""
    return bool(_llvm().get_process_triple().startswith(("aarch64", "arm64")))


@cache
def _llvm() -> Any:
    """llvmlite's binding to LLVM, set up to generate code for this machine."""
    import llvmlite.binding as llvm  # slow to load, and not every command needs it

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    return llvm


@cache
def _cpu() -> tuple[str, str]:
    """The name and the features of the CPU to compile for.

    That is this machine's CPU, unless NUMBA_CPU_NAME or NUMBA_CPU_FEATURES is set.
    """
    name = os.environ.get("NUMBA_CPU_NAME") or _llvm().get_host_cpu_name()
    return name, os.environ.get("NUMBA_CPU_FEATURES", _llvm().get_host_cpu_features().flatten())


@cache
def _environment() -> str:
    """A hash of the compiler's source, LLVM's version, the interpreter and the CPU."""
    llvm = _llvm()
    interpreter = f"{sys.implementation.cache_tag}, objects of {object.__basicsize__} bytes"
    versions = _COMPILER_AT_IMPORT, str(llvm.llvm_version_info), interpreter
    return digest(*versions, llvm.get_process_triple(), *_cpu())


@cache
def _target_machine() -> Any:
    """LLVM's code generator for the CPU that `_cpu` names."""
    target = _llvm().Target.from_triple(_llvm().get_process_triple())
    return target.create_target_machine(*_cpu(), opt=3, codemodel="jitdefault", jit=True)


@cache
def _engine() -> Any:
    """LLVM's just-in-time engine. It starts empty, and is used only to load object files."""
    return _llvm().create_mcjit_compiler(_llvm().parse_assembly(""), _target_machine())


def _compile(source: Source, name: str) -> bytes:
    """Optimise and compile the source. Return an object file whose function is called `name`."""
    llvm, machine = _llvm(), _target_machine()
    module = llvm.parse_assembly(source.text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.get_function(source.entry).name = name
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration:
            symbol.linkage = "external" if symbol.name == name else "internal"
    options = llvm.create_pipeline_tuning_options(speed_level=2)
    options.loop_unrolling = source.unroll
    passes = llvm.create_pass_builder(machine, options)
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))


def _load(machine_code: bytes, name: str) -> int:
    """Load an object file into this process, and return the address of its function."""
    _engine().add_object_file(_llvm().ObjectFileRef.from_data(machine_code))
    _engine().finalize_object()
    return _engine().get_function_address(name)
