"""Stage 3: write each kernel's machine code.

    loops         the body of a fused loop, from its instructions
    primitives    the arithmetic of each elementwise operation, written on `vectors`
    products      matrix products
    convolutions  a convolution and its two gradients
    regrouping    reshapes, and sums over images
    calls         how those two are called
    builder       loops, addresses and memory, in LLVM's language
    native        from that language to machine code, through a cache on disk

A function called `build_...` returns a kernel in LLVM's language. Its arguments are its *recipe*:
they decide the code, and name it in the cache.
"""
