"""A project on disk: its paths and params, making and checking one, and calling git and DVC."""
