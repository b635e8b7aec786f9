"""The score, explain and compare workflows."""
