"""Stage 1: learn what a formula does, by calling it on stand-ins for arrays.

A *formula* is the Python function that is being compiled. Tracing has two levels. The formula sees
*traced arrays*, which act as NumPy's arrays do: they have up to two axes and a dtype, can be
changed in place, and can be views of each other. Underneath, each operation adds *nodes* to a
graph. A node always stands for a float32 matrix, and it never changes.

    tracer         calls the formula, and checks that a second call records the same graph
    arrays         defines the traced arrays, and the table of the operations that they support
    elementwise, reductions, matrices, views, images     implement those operations
    build          has a function to make each kind of node, and folds constants
    nodes          defines the kinds of node
    recording      holds the nodes that one call of a formula has made
    messages       words the error for a formula that does not compile
    python_state   checks that a formula changes no Python variable
    independence   checks that a prediction treats each row on its own
"""

# Importing these modules fills the table of operations.
from digitlab.models.kernels.trace import elementwise, matrices, reductions, views  # noqa: F401
