"""Training a detector from labeled flows and a recipe."""
