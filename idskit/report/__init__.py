"""Terminal, HTML and JSON renderers for workflow results."""
