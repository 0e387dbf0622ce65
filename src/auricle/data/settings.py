"""The `[data]` table of a recipe."""

from pathlib import Path

from pydantic import Field

from auricle.audio.features import SAMPLE_RATE
from auricle.core.settings import Settings
from auricle.data.mixer import MixerSettings


class DataSettings(Settings):
    clip_seconds: float = Field(10, ge=0.5, le=600, description="The length of a training clip.")
    strong: int = Field(12, ge=0, le=4096, description="Strongly labelled clips in the batch of one process.")
    weak: int = Field(12, ge=0, le=4096, description="Weakly labelled clips in the batch of one process.")
    unlabelled: int = Field(24, ge=0, le=4096, description="Unlabelled clips in the batch of one process.")
    first_round: str | None = Field(None, description="For self-training: the model that labels the unlabelled clips.")
    self_labelled: int = Field(12, ge=0, le=4096, description="Clips labelled by `first_round` in a batch.")
    held_out: float = Field(0.1, gt=0, le=0.5, description="The validation fraction, without a validation set.")
    validation_clips: int = Field(2500, ge=1, description="The maximum size of each validation split.")
    real_strong: bool = Field(False, description="Also train on DESED's real strong labels, released after 2021.")
    maestro: bool = Field(False, description="Also use MAESTRO Real in a DESED tree, as in DCASE 2024.")
    detections: tuple[str, ...] = Field((), description="Glob patterns of detection tables to use as labels.")
    datasets: tuple[str, ...] = Field(
        (), description="Glob patterns of tables. The matches of each annotate only the classes that they contain."
    )
    embeddings: Path | None = Field(None, description="Precomputed outputs of the encoder: a directory or HDF5 file.")
    scenes: int = Field(1416, ge=1, le=10**7, description="For a sound bank: the scenes of an epoch.")
    validation_scenes: int = Field(200, ge=1, le=10**5, description="For a sound bank: scenes per validation split.")
    mixer: MixerSettings = MixerSettings()

    @property
    def clip_samples(self) -> int:
        return round(self.clip_seconds * SAMPLE_RATE)
