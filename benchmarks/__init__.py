"""digitlab beside JAX, PyTorch and scikit-learn. docs/performance.md has the method and results."""
