"""Stage 3: write each kernel's machine code.

A kernel is one pass over memory. These modules write the kernels:

    runner          the loop that calls a program's kernels for each batch
    loop_blocks     takes a thread through its part of a fused loop, calling `products` and `loops`
    products        matrix products
    loops           the body of a fused loop, from its instructions
    primitives      the arithmetic of each elementwise operation
    feeds           reading the caller's inputs, and writing the results
    convolutions    a convolution and its two gradients
    regrouping      reshaping each image, and adding up each image's rows
    transposes      transposing a dense or a sparse matrix
    row_reductions  the sum, the maximum or the minimum of each row
    gram_schmidt    making vectors orthonormal

These modules are the tools for writing kernels:

    builder         loops, addresses and memory, in LLVM's language
    words, vectors  Python's operators for integers and for vectors of floats
    calls           the arguments that every kernel is called with
    native          from LLVM's language to machine code, through a cache on disk

A function called `build_...` returns a kernel in LLVM's language. The function's arguments are
called the *recipe*. The recipe decides what the code is, so it is part of the code's cache key.
"""
