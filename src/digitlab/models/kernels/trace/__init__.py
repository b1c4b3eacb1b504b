"""Stage 1: learn what a formula does, by calling it on stand-ins for arrays.

There are two levels. The formula sees *traced arrays*, which act as NumPy's do: they have up to two
axes and a dtype, can be changed in place, and can be views of each other. Underneath, each
operation adds *nodes* to a graph. A node is always a float32 matrix, and it never changes.

    tracer       `trace`, which calls the formula, and checks that one call stands for all
    arrays       the traced arrays, and the table of the operations that they know
    elementwise, reductions, matrices, views, images     those operations
    build        a function to make each kind of node, which checks shapes and folds constants
    nodes        the kinds of node
    recording    the list of nodes that one call of a formula has made
    messages     the wording of a refusal, and the table of substitutes
    python_state the check that a formula changes no Python variable
    independence the check that a prediction treats each row on its own
"""

# Importing them fills the table of operations.
from digitlab.models.kernels.trace import elementwise, matrices, reductions, views  # noqa: F401
