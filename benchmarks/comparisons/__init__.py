"""idskit beside its alternatives. `python -m benchmarks.comparisons` runs every comparison."""
