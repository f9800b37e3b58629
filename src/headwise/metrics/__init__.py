"""Scores, intervals, calibration and baselines."""
