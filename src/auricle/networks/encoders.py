"""Audio encoders from Hugging Face, or precomputed. Each maps (batch, samples) to (batch, samples // 1024, width)."""

from typing import Any, Literal

import torch
from pydantic import Field, PositiveInt
from torch import Tensor, nn
from torch.nn import functional

from auricle.core.errors import InputError, UsageError
from auricle.networks.functional import compute_power_spectra, split_frames
from auricle.networks.registry import EncoderSettings
from auricle.networks.whisper import HOP, WINDOW, compute_whisper_features, iterate_whisper_states
from auricle.networks.yamnet import STEP_SAMPLES


class HuggingFaceEncoder(EncoderSettings):
    """Whisper, AST, or a model that reads waveforms, such as wav2vec 2.0. Remote code is never run."""

    kind: Literal["huggingface"] = "huggingface"
    name: str = Field(description="A model on Hugging Face, or a directory.")
    pad_whisper: bool = Field(False, description="Pad Whisper's input to 30 s, as in its own training.")

    def build(self) -> "WaveformEncoder":
        try:
            from transformers import AutoFeatureExtractor, AutoModel
        except ImportError as error:
            raise UsageError(
                "network.encoder requires transformers. In the source directory, run: pip install '.[pretrained]'"
            ) from error
        try:
            extractor = AutoFeatureExtractor.from_pretrained(self.name, trust_remote_code=False)
            model = AutoModel.from_pretrained(
                self.name,
                trust_remote_code=False,
                use_safetensors=True,
                attn_implementation="eager",
                dtype=torch.float32,
            )
        except (OSError, ValueError) as error:
            raise InputError(f"Cannot load encoder {self.name}: {str(error).splitlines()[0]}") from error
        extractor_name = type(extractor).__name__
        if extractor_name not in ENCODERS_BY_EXTRACTOR:
            raise UsageError(f"{self.name} uses {extractor_name}. Supported: {', '.join(ENCODERS_BY_EXTRACTOR)}.")
        return ENCODERS_BY_EXTRACTOR[extractor_name](model, extractor, self).requires_grad_(self.fine_tune)


class PrecomputedEncoder(EncoderSettings):
    """An encoder that is not available, whose outputs are in `data.embeddings`."""

    kind: Literal["precomputed"] = "precomputed"
    width: PositiveInt = Field(768, description="The channels of an embedding.")
    fine_tune: Literal[False] = Field(False, description="Precomputed embeddings cannot be trained.")

    def build(self) -> "AbsentEncoder":
        return AbsentEncoder(self.width)


class AbsentEncoder(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.width = width

    def forward(self, audio: Tensor) -> Tensor:
        raise UsageError("network.encoder.kind = precomputed requires data.embeddings, and cannot score audio alone.")


class WaveformEncoder(nn.Module):
    """An encoder of waveforms, such as wav2vec 2.0. Subclasses compute the features that their model requires."""

    def __init__(self, model: Any, extractor: Any, settings: HuggingFaceEncoder) -> None:
        super().__init__()
        self.model, self.extractor, self.settings = model.eval(), extractor, settings
        self.width: int = model.config.hidden_size

    def train(self, mode: bool = True) -> "WaveformEncoder":
        return super().train(False)

    def forward(self, audio: Tensor) -> Tensor:
        states, spacing, first_centre = self.compute_states(audio)
        centres = torch.arange(audio.shape[1] // STEP_SAMPLES, device=audio.device) * STEP_SAMPLES + STEP_SAMPLES // 2
        # Each step is the mean of the states nearest to three points across it.
        points = centres[:, None] + torch.arange(-1, 2, device=audio.device) * (STEP_SAMPLES // 3)
        nearest = ((points - first_centre) / spacing).round().long().clamp(min=0).clamp(max=states.shape[1] - 1)
        return states[:, nearest].mean(2)

    def compute_states(self, audio: Tensor) -> tuple[Tensor, int, int]:
        """Return states (batch, time, width), their spacing, and the first one's centre, both in samples."""
        if self.extractor.do_normalize:
            audio = (audio - audio.mean(1, keepdim=True)) / (audio.var(1, unbiased=False, keepdim=True) + 1e-7).sqrt()
        return self.model(audio).last_hidden_state, self.model.config.inputs_to_logits_ratio, WINDOW // 2


class WhisperEncoder(WaveformEncoder):
    def __init__(self, model: Any, extractor: Any, settings: HuggingFaceEncoder) -> None:
        super().__init__(model.get_encoder(), extractor, settings)

    def compute_states(self, audio: Tensor) -> tuple[Tensor, int, int]:
        max_samples = self.extractor.n_samples
        audio = pad_or_trim(audio, max_samples) if self.settings.pad_whisper else audio[:, :max_samples]
        features = compute_whisper_features(audio, audio.new_tensor(self.extractor.mel_filters), "reflect")
        *_, states = iterate_whisper_states(self.model, self.model.embed_positions.weight, features)
        return self.model.layer_norm(states), 2 * HOP, 0


class SpectrogramTransformer(WaveformEncoder):
    def compute_states(self, audio: Tensor) -> tuple[Tensor, int, int]:
        extractor, config = self.extractor, self.model.config
        frames = split_frames(audio, WINDOW, HOP)
        frames = frames - frames.mean(2, keepdim=True)
        frames = frames - 0.97 * torch.cat([frames[..., :1], frames[..., :-1]], 2)  # Kaldi's pre-emphasis.
        window = torch.sin(torch.arange(WINDOW, device=audio.device) * (torch.pi / (WINDOW - 1))).square()
        with torch.autocast(audio.device.type, enabled=False):
            power = compute_power_spectra(frames * window, 512) @ frames.new_tensor(extractor.mel_filters)
        mels = power.clamp(min=torch.finfo(torch.float32).eps).log()
        features = (pad_or_trim(mels, extractor.max_length) - extractor.mean) / (2 * extractor.std)
        patches = self.model(features).last_hidden_state[:, 2:]  # The first two are class tokens.
        columns = (config.max_length - config.patch_size) // config.time_stride + 1
        states = patches.reshape(audio.shape[0], -1, columns, self.width).mean(1)
        return states, config.time_stride * HOP, config.patch_size * HOP // 2


def pad_or_trim(values: Tensor, length: int) -> Tensor:
    """Pad or truncate (batch, time, ...) to `length`."""
    return functional.pad(values, (0, 0) * (values.ndim - 2) + (0, length))[:, :length]


ENCODERS_BY_EXTRACTOR = {
    "WhisperFeatureExtractor": WhisperEncoder,
    "ASTFeatureExtractor": SpectrogramTransformer,
    "Wav2Vec2FeatureExtractor": WaveformEncoder,
}
