"""The demo workflow and its synthetic data."""
