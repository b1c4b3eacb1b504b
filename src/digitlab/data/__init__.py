"""Datasets, subsets and splits. Knows no learner."""
