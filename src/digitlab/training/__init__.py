"""Fitting a model on every fold of a split, on this machine or on a cluster."""
