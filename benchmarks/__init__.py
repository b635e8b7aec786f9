"""Benchmarks. Run each as `python -m benchmarks.NAME`; it prints Markdown tables."""
