"""Finding the digit in a picture, and bringing it to a model's style."""
