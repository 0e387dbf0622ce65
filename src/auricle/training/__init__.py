"""The training loop, its objectives and its recipes."""

from importlib.util import find_spec

from auricle.core.errors import UsageError

if not all(map(find_spec, ("onnx", "safetensors", "tensorboard", "torch"))):
    raise UsageError("Training requires PyTorch. In the source directory, run: pip install '.[train]'")
