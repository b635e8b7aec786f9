"""The rules of allow lists and label files: one syntax, and one matcher."""
