"""Scoring held-out predictions, and testing whether two models differ. Start with results.py."""
