"""Indicators of compromise: reading the files of `--iocs`, and matching them with the evidence."""
