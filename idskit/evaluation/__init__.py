"""Evaluating a detector: metrics, confidence intervals and the data audit."""
