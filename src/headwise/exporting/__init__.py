"""Models as graphs that other runtimes take: ONNX, int8 ONNX and pt2."""
