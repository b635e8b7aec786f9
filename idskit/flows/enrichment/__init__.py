"""Columns that depend on several rows: biflows and per-host features."""
