"""Measuring a filter on labelled examples, beside the scorers that people use today."""
