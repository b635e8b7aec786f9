"""The workflows behind the commands and the Python API. Only they use the registry."""
