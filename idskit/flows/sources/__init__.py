"""Byte sources: files, standard input and DataFrames."""
