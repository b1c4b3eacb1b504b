"""One-vs-all logistic regression: its objective, and two ways to minimise it."""
