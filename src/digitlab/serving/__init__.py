"""Using a saved model: predicting for new inputs, and exporting to other programs."""
