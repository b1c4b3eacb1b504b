"""From LLVM's language to machine code, through a cache that every checkout shares.

The learners' source is no part of a kernel's name, so an edit compiles only the formula that it
changed. A run that finds all its kernels in the cache does not even import numba.
"""

import ctypes
import os
import threading
from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

from digitlab.core.cache import cache_folder, keep, recall
from digitlab.core.files import digest, source_digest

LANES, STRIP = 16, 64  # the floats that are computed at once; the columns of a matrix's strip
TILE = 5  # so many rows of a product's sums fit in the registers
_SOURCE = source_digest("models/kernels")
_compiling = threading.RLock()
_addresses: dict[tuple[Any, ...], int] = {}


def compiled(module: str, *recipe: Any) -> int:
    """The address of the function that `build(*recipe)` of a module here writes."""
    with _compiling:
        if (key := (module, *recipe)) not in _addresses:
            import llvmlite.binding as llvm

            name = digest(_target()[2], repr(key))
            if (code := recall(file := cache_folder("kernels") / name)) is None:
                build = import_module(f"{__package__}.{module}").build
                code = _machine_code(name, *build(*recipe))
                if source_digest("models/kernels") == _SOURCE:  # not edited since our start
                    keep(file, code)
            engine = _engine()[1]
            engine.add_object_file(llvm.ObjectFileRef.from_data(code))
            engine.finalize_object()
            _addresses[key] = engine.get_function_address(name)
        return _addresses[key]


@cache
def function(arguments: int, module: str, *recipe: Any) -> Callable[..., Any]:
    """That function, to call with whole numbers. It runs without the GIL."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(compiled(module, *recipe))


def has_avx512() -> bool:
    return "+avx512f" in _target()[1]


@cache
def _target() -> tuple[str, str, str]:
    """The CPU and its features, by numba's variables, and a name for code that is built for it."""
    import llvmlite.binding as llvm

    cpu = os.environ.get("NUMBA_CPU_NAME") or llvm.get_host_cpu_name()
    features = os.environ.get("NUMBA_CPU_FEATURES", llvm.get_host_cpu_features().flatten())
    return cpu, features, digest(_SOURCE, str(llvm.llvm_version_info), cpu, features)


@cache
def _engine() -> tuple[Any, Any]:
    import llvmlite.binding as llvm

    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    target = llvm.Target.from_triple(llvm.get_process_triple())
    machine = target.create_target_machine(*_target()[:2], 3, codemodel="jitdefault", jit=True)
    return machine, llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)


def _machine_code(name: str, text: str, entry: str) -> bytes:
    import llvmlite.binding as llvm

    machine, module = _engine()[0], llvm.parse_assembly(text)
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.get_function(entry).name = name
    for symbol in (*module.functions, *module.global_variables):
        if not symbol.is_declaration:
            symbol.linkage = "external" if symbol.name == name else "internal"
    passes = llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options(2))
    passes.getModulePassManager().run(module, passes)
    return bytes(machine.emit_object(module))
