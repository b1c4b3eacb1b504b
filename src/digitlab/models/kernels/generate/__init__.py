"""Stage 3: write each kernel's machine code.

The kernels:

    runner          the loop that calls a program's kernels for each batch, and chains
    loop_blocks     takes a thread through its part of a fused loop, and calls the next two
    products        matrix products
    loops           the body of a fused loop, from its instructions
    primitives      the arithmetic of each elementwise operation
    feeds           reading the caller's inputs, and writing the results
    convolutions    a convolution and its two gradients
    regrouping      reshapes, and sums over images
    transposes, row_reductions, gram_schmidt     what their names say

The tools that they are written with:

    builder         loops, addresses and memory, in LLVM's language
    words, vectors  Python's operators for integers and for vectors of floats
    calls           the arguments that every kernel is called with
    native          from LLVM's language to machine code, through a cache on disk

A function called `build_...` returns a kernel in LLVM's language. Its arguments are its *recipe*:
they decide the code, and name it in the cache.
"""
