"""Input discovery, format detection, partitions and read statistics."""
