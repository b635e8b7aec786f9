"""The extract workflow: the flows or packets of one incident or host."""
