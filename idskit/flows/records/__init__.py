"""Record types, and mappings from an exporter's columns to them."""
