"""Detection of records that repeat a flow: overlapping copies, interim logs and other sensors."""
