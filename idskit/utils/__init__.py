"""Helpers that depend on no file format and no model."""
