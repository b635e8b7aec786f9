"""Model-free detection: the evidence store, the analyzer runner and ranking."""
