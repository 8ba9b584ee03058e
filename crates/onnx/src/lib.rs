//! ONNX import for tremula.
