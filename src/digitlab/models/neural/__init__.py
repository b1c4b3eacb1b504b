"""The neural networks. Start with layers.py, which has backpropagation, then read network.py."""
