"""Query-focused CODE, the default scorer."""
