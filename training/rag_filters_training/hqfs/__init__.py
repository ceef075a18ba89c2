"""Training H-QFS: the ranker, the blend around it, and the generator."""
