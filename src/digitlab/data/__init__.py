"""The data that the pipeline's stages hand to each other, and how each kind is saved.

`dataset` holds labelled images, `subset` a task's choice of them, `splits` its folds, `extras` its
rows from other datasets, and `outcome` a model's held-out predictions. No model is imported.
"""
