"""Neural networks. Start with `layers`, which has backpropagation."""
