"""Aggregation of alerts into prioritized incidents."""
