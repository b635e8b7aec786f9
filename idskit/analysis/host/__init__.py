"""The profile of one address, as a query on the evidence store."""
