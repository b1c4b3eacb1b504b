"""Stage 2: group a graph's nodes into kernels, and decide where each matrix lies in memory.

A *node* is one operation of the traced function. A *kernel* is one pass over memory. The commonest
kernel is a *fused loop*, which does several elementwise operations in one pass.

    scheduler        goes through the nodes, and fuses as many as it can into each loop
    analysis         finds what the scheduler needs to know about the graph beforehand
    kernels          defines the kinds of kernel
    instructions     defines what a fused loop can do to each cell
    sparse_updates   lets an update skip the rows of the weights that belong to blank pixels
    chains           takes a few images through several kernels while they are in the cache
    allocation       decides where in memory each buffer lies
    listing          writes the kernels as text, for DIGITLAB_DEBUG=1
"""
