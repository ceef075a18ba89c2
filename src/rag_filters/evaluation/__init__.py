"""Measuring a filter on labelled examples, beside common baselines."""
