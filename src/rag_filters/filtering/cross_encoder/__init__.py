"""Any cross-encoder as a scorer: its own logit, with no trained step."""
