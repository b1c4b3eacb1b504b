"""Stage 4: lay the kernels out as a program, and take each batch through it.

batches        `in_turn` and `row_by_row`, which cut the caller's rows into batches
program        compiles one formula for one size of batch, by calling the four stages
encoding       writes the kernels as the table that `program_layout.py` defines
linking        keeps those tables for later fits, and fills in each program's addresses
threads        dividing work among threads, and stopping it on Ctrl-C
thread_choice  measuring whether several threads are quicker than one
storing        the compiled forms of `matrix`, `design` and `orthonormal`
"""
