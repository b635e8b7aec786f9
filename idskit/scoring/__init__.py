"""Batched scoring of flows with a detector, plus compatibility checks, drift and attributions."""
