"""`patch-knn` as one ONNX file: preprocessing, network, bank and calibration. It needs the `onnx` extra."""
