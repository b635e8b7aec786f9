"""The workflows behind the `idskit plugins` commands."""
