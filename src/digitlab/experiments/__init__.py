"""Asking questions of a project: sweeps, studies and comparisons."""
