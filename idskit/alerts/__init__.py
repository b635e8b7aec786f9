"""Alerts and incidents, independent of the detection method that raised them."""
