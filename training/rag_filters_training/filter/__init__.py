"""Training the query-focused cross-attention step on a frozen encoder."""
