"""Running experiments and comparing them: the code behind most of the `digitlab` commands.

sweep, search, studies   turn a command's arguments into settings of the params
engine/                  runs those settings, and records each as a DVC experiment
promotion                makes the winner the project's setting
revisions                reads the stored results of an experiment, a commit or the workspace
comparison, gate         test whether those results really differ
changes, frames          list single predictions, and give results as DataFrames
"""
