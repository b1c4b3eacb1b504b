"""Thin layers over git and DVC: init, sweep, compare and verify."""
