"""Making the checker: its data, its training, its cut-offs and its card."""
