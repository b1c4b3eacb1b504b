"""Mixing other datasets into a task, to train on (`also_train`) or to be scored on (`also_test`).

`extra_rows` chooses their rows. `near_duplicates` and `sketches` find the images that two datasets
share, so that none is both trained on and scored. docs/writers.md describes the feature.
"""
