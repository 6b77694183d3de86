"""PyTorch must come before ONNX Runtime, whose wheel would load an older C++ library."""

import torch  # noqa: F401
