"""Stage 2: group a graph's nodes into kernels, and decide where each matrix lies in memory.

scheduler      goes through the nodes, and fuses as many as it can into each loop
analysis       what the scheduler needs to know of the graph beforehand
kernels        the kinds of kernel
instructions   what a fused loop does to each cell
sparse_updates lets an update skip the rows of the weights whose pixels are blank
chains         takes a few images through several kernels while they are in the cache
allocation     decides where in memory each buffer lies
listing        the kernels as text, for DIGITLAB_DEBUG=1
"""
