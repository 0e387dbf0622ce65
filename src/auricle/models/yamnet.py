"""Google's YAMNet (Apache-2.0): downloading its TFLite file, and reading its weights."""

import hashlib
import os
from functools import cache
from io import BytesIO
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import numpy as np
import pooch
import tflite

from auricle.core.errors import InputError
from auricle.core.events import FloatArray
from auricle.core.files import get_cache_directory

URL = (
    "https://raw.githubusercontent.com/tensorflow/tflite-support/dd3362ea685bb7ab1f7268c81ec567d3b720ae57/"
    "tensorflow_lite_support/cc/test/testdata/task/audio/yamnet_audio_classifier_with_metadata.tflite"
)
SHA256 = "10c95ea3eb9a7bb4cb8bddf6feb023250381008177ac162ce169694d05c317de"

# The checksum fixes the file, and therefore the indices of its operators.
MEL_OPERATOR, CONVOLUTION_OPERATORS, CLASSIFIER_OPERATOR = 10, range(16, 43), 44


def fetch_model_file() -> Path:
    """Return the path in `AURICLE_YAMNET`, or else the cached file, which is downloaded on first use."""
    if custom_path := os.environ.get("AURICLE_YAMNET"):
        if not Path(custom_path).is_file() or hashlib.sha256(Path(custom_path).read_bytes()).hexdigest() != SHA256:
            raise InputError(f"AURICLE_YAMNET is {custom_path}, and must name a copy of {URL}")
        return Path(custom_path)
    pooch.get_logger().setLevel("WARNING")
    try:
        return Path(pooch.retrieve(URL, f"sha256:{SHA256}", "yamnet.tflite", get_cache_directory()))
    except (OSError, ValueError) as error:
        raise InputError(
            f"YAMNet could not be fetched ({type(error).__name__}). Save {URL} as "
            f"{get_cache_directory() / 'yamnet.tflite'}, or set AURICLE_YAMNET to a copy."
        ) from error


def read_labels() -> list[str]:
    """Return the 521 class labels."""
    with ZipFile(BytesIO(fetch_model_file().read_bytes())) as archive:
        return archive.read("yamnet_label_list.txt").decode().splitlines()


@cache
def read_weights() -> dict[str, FloatArray]:
    """Return `yamnet_<layer>_weight` and `_bias` for `mel`, `0` to `26` and `classifier`, in PyTorch's layouts."""
    model = tflite.Model.GetRootAs(fetch_model_file().read_bytes())
    operators = {"mel": MEL_OPERATOR, "classifier": CLASSIFIER_OPERATOR}
    operators |= {str(layer): operator for layer, operator in enumerate(CONVOLUTION_OPERATORS)}
    weights: dict[str, FloatArray] = {}
    for name, operator in operators.items():
        tensor_indices = model.Subgraphs(0).Operators(operator).InputsAsNumpy()[1:]
        weight, bias = (_read_tensor(model, index) for index in tensor_indices)
        if weight.ndim == 2:
            weight = weight.T
        else:
            weight = weight.transpose(3, 0, 1, 2) if len(weight) == 1 else weight.transpose(0, 3, 1, 2)
        weights |= {f"yamnet_{name}_weight": np.array(weight, order="C"), f"yamnet_{name}_bias": bias}
    return weights


def _read_tensor(model: Any, index: int) -> FloatArray:
    tensor = model.Subgraphs(0).Tensors(index)
    dtypes = {tflite.TensorType.FLOAT32: "<f4", tflite.TensorType.INT32: "<i4", tflite.TensorType.INT8: "i1"}
    values: FloatArray = model.Buffers(tensor.Buffer()).DataAsNumpy().view(dtypes[tensor.Type()]).astype(np.float32)
    values = values.reshape(tensor.ShapeAsNumpy())
    if tensor.Type() != tflite.TensorType.FLOAT32:
        quantisation = tensor.Quantization()
        axis = quantisation.QuantizedDimension() if values.ndim > 1 else 0
        values.swapaxes(axis, -1)[:] *= quantisation.ScaleAsNumpy()
    return values
