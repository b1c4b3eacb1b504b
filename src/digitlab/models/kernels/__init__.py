"""A small compiler that makes the learners' NumPy fast. docs/compiler.md is its guide.

A *formula* is a Python function on arrays, such as a training step. It goes through four stages,
and each has a folder:

    trace/      calls the formula on stand-ins for arrays, and gets a graph of *nodes*
    schedule/   groups the nodes into *kernels*, each of which is one pass over memory
    generate/   writes the kernels' machine code with LLVM, and keeps it in a cache
    run/        lays the kernels out as a *program*, and takes each batch through it on threads

`run/program.py` calls the stages in turn, so start reading there. The stages share three modules:
`memory` says how a matrix is stored, `program_layout` how a program is, and `winograd` how a
convolution is cut up.

The learners import only `vocabulary`, `pixels` and `grey_levels`.

Each number is computed by one thread, and its terms are added in a fixed order. So results have the
same bits on any CPU and with any number of threads.
"""
