"""Extraction of DNS, HTTP and TLS records, and of transmission times, from packet payloads."""

from idskit_loaders.pcap.application.extractor import RecordExtractor

__all__ = ["RecordExtractor"]
