"""Datasets, subsets, splits and pictures. Knows no learner."""
