"""The code that every stage needs: the project's paths, and readers of params.yaml and dvc.lock.

The stage `train` depends on this folder, so an edit here retrains every model.
"""
