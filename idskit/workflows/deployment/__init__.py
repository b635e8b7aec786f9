"""Exporting a detector as one ONNX graph, which runs without idskit."""
