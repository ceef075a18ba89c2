"""The paper's method: noise data, noise training, tuning and its baselines."""
