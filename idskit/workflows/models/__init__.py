"""The model repository and the workflows of `idskit models`."""
