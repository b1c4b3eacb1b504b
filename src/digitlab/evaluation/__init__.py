"""Scores of held-out predictions, and tests of the difference between two models."""
