"""Mixing other datasets into a task: the rows of `also_train` and `also_test`."""
