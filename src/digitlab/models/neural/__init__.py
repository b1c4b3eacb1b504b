"""Neural networks. Start with `layers`, which has backpropagation, and then read `network`."""
