"""The interfaces that plugins implement, and plugin discovery."""
