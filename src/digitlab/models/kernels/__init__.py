"""A small compiler that makes the learners' NumPy fast. docs/compiler.md is its guide.

A *formula* is a Python function on arrays, such as a training step. It goes through four stages,
and each stage has a folder:

    trace/      calls the formula on stand-ins for arrays, and records each operation as a *node*
    schedule/   groups the nodes into *kernels*, each of which is one pass over memory
    generate/   writes the kernels' machine code with LLVM, and keeps it in a cache
    run/        lists the kernels in a *program*, and runs that program on each batch, on threads

`run/program.py` calls the stages in turn, so start reading there. The stages share three modules.
`memory` says how a matrix is stored, `program_layout` says how a program is stored, and `winograd`
says how a convolution is cut into tiles.

The learners import only `vocabulary`, `pixels` and `grey_levels`.

Each number is computed by one thread, and its terms are added in a fixed order. So results have the
same bits on any CPU and with any number of threads.
"""
