"""Code that the training packages share."""
