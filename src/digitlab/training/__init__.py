"""The work of the train stage: fitting a model on every fold. Start with folds.py."""
