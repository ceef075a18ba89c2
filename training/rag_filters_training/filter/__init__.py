"""Training the query-focused filter."""
