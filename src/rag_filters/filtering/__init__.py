"""The filter: windows, attention, scores, calibration and selection."""
