"""A detector as data: a manifest and a sequence of ONNX graphs."""
