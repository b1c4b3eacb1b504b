"""Tuned inner loops that all learners share. docs/performance.md explains their design."""
