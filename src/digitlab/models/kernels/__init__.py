"""What makes the learners' NumPy fast. They import only `vocabulary`, `pixels` and `narrowing`.

    tracing      runs a formula once on symbols, to learn its operations
    scheduling   groups those into `passes` over memory, and `program` lays them out
    formulas     compiles a pass's arithmetic, on `lanes`, and `products` its matrix product
    grids        traces what is done to images; `convolutions` (by `winograd`) and `rows` compile it
    runner       the compiled loop that takes each batch through the passes, on a `team` of threads
    native       LLVM, and the cache of machine code

Every number is computed by one thread, in an order that no register width or thread count changes.
"""
