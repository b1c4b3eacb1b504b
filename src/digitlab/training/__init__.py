"""Fitting one model on every fold of a task, on this machine or on a cluster."""
