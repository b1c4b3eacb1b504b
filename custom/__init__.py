"""Your own classifiers, for `kind: sklearn`. After an edit here, DVC retrains those in use."""
