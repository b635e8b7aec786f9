"""Reading of input files into batches of flow records, with read statistics."""
