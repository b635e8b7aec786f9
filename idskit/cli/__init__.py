"""The command line: each command parses its arguments, calls a workflow and renders the result."""
