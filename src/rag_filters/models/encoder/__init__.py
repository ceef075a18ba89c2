"""Our own forward pass through a T5 or BART encoder, with no padding."""
