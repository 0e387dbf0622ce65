"""The model that all sources share, and its corrected versions."""

import hashlib
import json
import logging
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from auricle.core.errors import AuricleError
from auricle.detection.detector import Detector
from auricle.detection.scorer import NETWORK_PART, ModelScorer
from auricle.detection.speech_filter import SpeechFilter
from auricle.models.model_file import MODEL_SUFFIX, ModelFile
from auricle.serve.database import Database

MAX_VERSIONS = 5

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class ModelVersion:
    scorer: ModelScorer
    learned_ms: int = 0  # The time up to which it has learned the verdicts. 0 for the configured model.


class ModelStore:
    """A stack of corrected versions in `directory`, on top of the configured model `source`."""

    def __init__(self, source: str, directory: Path, database: Database) -> None:
        directory.mkdir(mode=0o700, exist_ok=True)
        self._directory, self._database = directory, database
        self.base_file = ModelFile.read(source)
        self.base = self.current = ModelVersion(ModelScorer(self.base_file))
        self.network_digest = hashlib.sha256(self.base_file.get_part(NETWORK_PART)).hexdigest()[:16]
        digest = hashlib.sha256(json.dumps(self.base_file.description, sort_keys=True).encode())
        for content in self.base_file.parts.values():
            digest.update(content)
        self._setting_key = f"model_versions.{digest.hexdigest()[:16]}"  # Corrections apply to one model only.
        self._versions: list[int] = database.read_setting(self._setting_key, [])
        self._activate_versions(self._versions)

    @cached_property
    def speech_filter(self) -> SpeechFilter:
        """Uses the uncorrected model, so that no verdict can weaken it."""
        return SpeechFilter(Detector(self.base.scorer))

    def push_version(self, model: ModelFile, learned_ms: int) -> None:
        model.write(self._get_path(learned_ms))
        self._get_path(learned_ms).chmod(0o600)
        self._activate_versions([*self._versions, learned_ms][-MAX_VERSIONS:])

    def pop_version(self) -> None:
        self._activate_versions(self._versions[:-1])

    def _activate_versions(self, versions: list[int]) -> None:
        current = self.base
        if versions:
            try:
                current = ModelVersion(ModelScorer(ModelFile.read(self._get_path(versions[-1]))), versions[-1])
            except AuricleError as error:
                logger.warning("A corrected model is skipped: %s", error)
                self._activate_versions(versions[:-1])
                return
        self._database.write_setting(self._setting_key, versions)
        for removed in set(self._versions) - set(versions):
            self._get_path(removed).unlink(missing_ok=True)
        self._versions, self.current = versions, current

    def _get_path(self, learned_ms: int) -> Path:
        return self._directory / f"corrected-{learned_ms}{MODEL_SUFFIX}"
