"""The operators, a family to a module. Those that ONNX defines by others, and that aren't here, are expanded."""
