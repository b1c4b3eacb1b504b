"""A digitlab project on disk: its paths, params and dvc.lock, and the calls to git and DVC."""
