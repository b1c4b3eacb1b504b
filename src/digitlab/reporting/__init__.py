"""Showing results to people: the figures, the HTML report, and tables for the terminal."""
