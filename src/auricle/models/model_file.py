"""Model files: a zip archive of `model.json`, which describes the model, and the parts that hold its weights."""

import json
import os
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import Any, BinaryIO, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import ValidationError

from auricle.core.errors import InputError, UsageError
from auricle.core.events import FloatArray
from auricle.core.files import write_atomically
from auricle.core.settings import Settings
from auricle.models.cuda import create_cuda_session
from auricle.models.migrations import migrate_format_1

FORMAT_VERSION = 2
DETECTOR_KIND = "detector"
DESCRIPTION_PART = "model.json"
MODEL_SUFFIX = ".auricle"
RUN_MODEL_FILENAME = f"model{MODEL_SUFFIX}"  # The model's file name in a run directory.
BUNDLED_MODEL_DIRECTORY = Path(__file__).parent
MAX_MODEL_BYTES = 2 * 2**30
MAX_DESCRIPTION_BYTES = 16 * 2**20

Device = Literal["cpu", "cuda"]
ModelSource = str | os.PathLike[str]
Description = TypeVar("Description", bound=Settings)


@dataclass(frozen=True)
class ModelFile:
    """A stored model in the current format. `kind` determines the schema of `description` and the `parts`."""

    kind: str
    description: dict[str, Any]
    parts: dict[str, bytes]
    name: str = "model"

    @classmethod
    def read(cls, source: "ModelSource | ModelFile", kind: str = DETECTOR_KIND) -> "ModelFile":
        """Read and migrate a bundled model by name, a model file, or the model in a run directory.

        A `ModelFile` is returned as it is. If `source` does not exist, the error lists the bundled models of `kind`.
        """
        if isinstance(source, ModelFile):
            return source
        with resolve_model_path(source, kind).open("rb") as file:
            try:
                parts = _read_parts(file, str(source))
                description = json.loads(parts.pop(DESCRIPTION_PART))
                version, stored_kind = int(description.pop("format")), str(description.pop("kind"))
                if version == 1:
                    description, parts = migrate_format_1(description, parts)
            except InputError:
                raise
            except Exception as error:  # zipfile, zlib and json raise many error types for corrupt data.
                raise InputError(f"{source}: not an auricle model, or a corrupt one.") from error
        if version not in (1, FORMAT_VERSION):
            raise InputError(f"{source}: the model has format {version}, which needs a newer auricle.")
        return cls(stored_kind, description, parts, str(source))

    def write(self, path: Path) -> None:
        header = {"format": FORMAT_VERSION, "kind": self.kind, **self.description}
        with (
            write_atomically(path) as temporary_path,
            zipfile.ZipFile(temporary_path, "w", zipfile.ZIP_DEFLATED) as archive,
        ):
            archive.writestr(DESCRIPTION_PART, json.dumps(header, indent=1))
            for name, content in self.parts.items():
                # Weights shrink by only a tenth, and inflating them takes as long as detection in a short file.
                archive.writestr(name, content, zipfile.ZIP_STORED if name.endswith(".onnx") else None)

    def get_part(self, name: str) -> bytes:
        if name not in self.parts:
            raise InputError(f"{self.name}: the model has no part {name}.")
        return self.parts[name]

    def parse_description(self, kind: str, schema: type[Description]) -> Description:
        """Return the description validated against `schema`. The model must be of `kind`."""
        if self.kind != kind:
            raise UsageError(f"{self.name} is a {self.kind}, and a {kind} is needed here.")
        try:
            return schema.model_validate(self.description)
        except ValidationError as error:
            detail = error.errors()[0]
            key = ".".join(map(str, detail["loc"])) or "description"
            raise InputError(f"{self.name}: {key}: {detail['msg']}.") from error


def resolve_model_path(source: ModelSource, kind: str = DETECTOR_KIND) -> Path:
    """Return the path of the model file. If there is none, the error lists the bundled models of `kind`."""
    bundled = {path.stem: path for path in sorted(BUNDLED_MODEL_DIRECTORY.glob(f"*{MODEL_SUFFIX}"))}
    if isinstance(source, str) and source in bundled:
        return bundled[source]
    path = Path(source) / RUN_MODEL_FILENAME if Path(source).is_dir() else Path(source)
    if not path.is_file():
        names = [name for name in bundled if ModelFile.read(name).kind == kind]
        suggestion = "".join(f" Did you mean {name!r}?" for name in get_close_matches(str(source).lower(), names, 1))
        raise UsageError(
            f"No model at {path}.{suggestion} Pass a model file, a run directory, or one of: {', '.join(names)}."
        )
    return path


def _read_parts(file: BinaryIO, name: str) -> dict[str, bytes]:
    with zipfile.ZipFile(file) as archive:
        entries = archive.infolist()
        if sum(entry.file_size for entry in entries) > MAX_MODEL_BYTES:
            raise InputError(f"{name}: the model unpacks to more than the limit of 2 GiB.")
        if archive.getinfo(DESCRIPTION_PART).file_size > MAX_DESCRIPTION_BYTES:
            raise InputError(f"{name}: the model's description is longer than the limit of 16 MiB.")
        # Only these methods, and only a read of a given size, are bounded by the declared size of an entry.
        if any(entry.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED) for entry in entries):
            raise InputError(f"{name}: the model uses a compression method other than deflate.")
        return {entry.filename: archive.open(entry).read(entry.file_size + 1) for entry in entries}


def import_onnxruntime() -> ModuleType:
    """Import ONNX Runtime with telemetry disabled."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # Read at import time, before the API can disable it.
    return import_module("onnxruntime")


class OnnxGraph:
    """An inference session for one ONNX graph of a model. It runs on the calling thread.

    It uses no network and reads no external data file. All ONNX Runtime errors are raised as `InputError`.
    The graph may refer to `external_weights` by name, as external data or as inputs.
    """

    def __init__(
        self,
        model: ModelFile,
        part: str,
        device: Device = "cpu",
        external_weights: Mapping[str, FloatArray] | None = None,
    ) -> None:
        onnxruntime = import_onnxruntime()
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        options.log_severity_level = 4
        options.add_session_config_entry("session.load_model_format", "ONNX")
        options.add_session_config_entry("session.model_external_initializers_file_folder_path", os.devnull)
        self._name, graph, self._weights = model.name, model.get_part(part), dict(external_weights or {})
        if buffers := [weight.tobytes() for weight in self._weights.values()]:
            options.add_external_initializers_from_files_in_memory([*self._weights], buffers, [*map(len, buffers)])
        with self._convert_errors("loaded"):
            if device == "cuda":
                self._session = create_cuda_session(onnxruntime, graph, options)
            else:
                providers = ["CPUExecutionProvider"]
                self._session = onnxruntime.InferenceSession(graph, options, providers, enable_fallback=False)
            self._inputs = {graph_input.name: graph_input for graph_input in self._session.get_inputs()}
        self.input_names = self._inputs.keys()

    def create_zeros(self, input_name: str, batch_size: int) -> NDArray[Any]:
        """Return zeros for a float32 or uint8 input. Dynamic axes other than the first are empty."""
        with self._convert_errors("run"):
            graph_input = self._inputs[input_name]
            shape = [size if isinstance(size, int) else 0 for size in graph_input.shape[1:]]
            return np.zeros([batch_size, *shape], np.uint8 if graph_input.type == "tensor(uint8)" else np.float32)

    def run(self, output: str, inputs: Mapping[str, NDArray[Any]]) -> FloatArray:
        """Return one output. Entries of `inputs` that the graph does not declare are ignored."""
        return self.run_all([output], inputs)[0]

    def run_all(self, outputs: Sequence[str], inputs: Mapping[str, NDArray[Any]]) -> list[FloatArray]:
        with self._convert_errors("run"):
            tensors = {**inputs, **self._weights}
            results = self._session.run(outputs, {name: tensors[name] for name in self.input_names})
            return [result if result.dtype == np.uint8 else np.asarray(result, np.float32) for result in results]

    @contextmanager
    def _convert_errors(self, operation: str) -> Iterator[None]:
        try:
            yield
        except UsageError:
            raise
        except Exception as error:  # ONNX Runtime's errors have no common base class.
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{self._name}: the model's network can't be {operation}: {cause}") from error
