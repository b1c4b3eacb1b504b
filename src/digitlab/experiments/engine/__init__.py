"""Running dvc.yaml for many settings at once, and recording each as DVC itself would.

snapshot   the project as it was at the start, and the commits made from it
sources    the code and data that stages read
plan       dvc.yaml resolved for one setting
store      DVC's cache of files and of stages' results
workers    the processes that run stages; `warm` is what runs inside one
maker      each stage's outputs, found or made once
lab        all of these together; `opening` sets one up
"""
