"""Several pairs on one prompt."""
