"""Query-free CODE, the paper's scorer."""
