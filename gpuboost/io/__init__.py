"""The model file, and the exports to ONNX and to XGBoost."""
