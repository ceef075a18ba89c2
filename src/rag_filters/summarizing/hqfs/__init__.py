"""The H-QFS paper's ranker and generator, with their inputs."""
