"""What every stage needs of its project: the paths, params.yaml and dvc.lock.

Training depends on this folder, so an edit here retrains every model.
"""
