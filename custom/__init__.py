"""Your own classifiers, for `kind: sklearn`. DVC retrains when a file in this folder changes."""
