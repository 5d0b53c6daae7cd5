"""Use a fitted model on new images: scores, heat maps and the ONNX graph."""
