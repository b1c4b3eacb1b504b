"""What every layer needs: errors, files, settings, seeds and the machine's resources."""
