"""Helpers that the whole package uses: errors, files, settings, seeds, cores and memory."""
