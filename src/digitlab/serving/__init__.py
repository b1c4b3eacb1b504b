"""What `digitlab read`, `predict` and `export` do: answer for new inputs, and export models."""
