"""Conversion of text cells to numbers, timestamps and categories."""
