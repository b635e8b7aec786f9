"""Inference of the types and roles of columns that no format declares."""
