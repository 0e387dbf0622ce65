"""YAMNet in PyTorch, so that it runs in batches, on a GPU, and inside an exported graph."""

from typing import Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from auricle.networks.functional import compute_power_spectra, repeat_steps, split_frames
from auricle.networks.registry import EncoderSettings

WINDOW, HOP, FFT_SIZE = 400, 160, 512  # Samples.
PATCH_FRAMES = 96
PATCH_SAMPLES = (PATCH_FRAMES - 1) * HOP + WINDOW
LAYER_COUNT, STRIDED_LAYERS, MIDDLE_LAYER = 27, (0, 3, 7, 11, 23), 20
EMBEDDING_WIDTH, MIDDLE_WIDTH, LABEL_COUNT = 1024, 512, 521
STEP_SAMPLES = 1024
TARGET_PEAK = 0.5  # Each window is normalised to this peak, which makes the output invariant to gain.


class YamnetEncoder(EncoderSettings):
    kind: Literal["yamnet"] = "yamnet"
    patch_steps: Literal[5, 10] = Field(10, description="The patch hop, in steps of 64 ms.")
    fine_tune: bool = Field(False, description="If true, the exported model contains a copy of the weights.")

    def build(self) -> "Yamnet":
        return Yamnet(self)


class PatchEmbeddings(NamedTuple):
    """Each is (batch, patches, width)."""

    middle: Tensor
    embedding: Tensor


class Yamnet(nn.Module):
    width = MIDDLE_WIDTH + EMBEDDING_WIDTH

    def __init__(self, settings: YamnetEncoder) -> None:
        from auricle.models.yamnet import read_weights

        super().__init__()
        self.patch_steps = settings.patch_steps
        for name, values in read_weights().items():
            if settings.fine_tune and name.split("_")[1].isdigit():
                self.register_parameter(name, nn.Parameter(torch.tensor(values)))
            else:
                self.register_buffer(name, torch.tensor(values), persistent=False)

    def forward(self, audio: Tensor) -> Tensor:
        """(batch, samples) to (batch, samples // 1024, width)."""
        return self.upsample_to_steps(self.embed_patches(audio), audio.shape[1] // STEP_SAMPLES)

    def upsample_to_steps(self, patches: PatchEmbeddings, steps: int) -> Tensor:
        return repeat_steps(torch.cat(patches, 2), self.patch_steps, steps)

    def embed_patches(self, audio: Tensor) -> PatchEmbeddings:
        """Patch `n` is centred on the steps from `n * patch_steps` to the next patch's first."""
        hop = self.patch_steps * STEP_SAMPLES
        margin = (PATCH_SAMPLES - hop) // 2
        audio = audio * (TARGET_PEAK / audio.abs().amax(1, keepdim=True).clamp(min=1e-9))
        patches = split_frames(
            self.compute_log_mel(functional.pad(audio, (margin, margin + hop - 1))), PATCH_FRAMES, hop // HOP
        )
        feature_maps, pooled = patches.flatten(0, 1).unsqueeze(3).permute(0, 3, 1, 2), []
        for layer in range(LAYER_COUNT):
            feature_maps = self._apply_layer(feature_maps, layer)
            if layer in (MIDDLE_LAYER, LAYER_COUNT - 1):
                width = MIDDLE_WIDTH if layer == MIDDLE_LAYER else EMBEDDING_WIDTH
                pooled.append(feature_maps.mean((2, 3)).reshape(audio.shape[0], -1, width))
        return PatchEmbeddings(*pooled)

    def compute_log_mel(self, audio: Tensor) -> Tensor:
        weight, offset = self._get_weights("mel")
        with torch.autocast(audio.device.type, enabled=False):
            window = torch.sin(torch.arange(WINDOW, device=audio.device) * (torch.pi / WINDOW)).square()
            return (
                compute_power_spectra(split_frames(audio, WINDOW, HOP) * window, FFT_SIZE).sqrt() @ weight + offset
            ).log()

    def compute_logits(self, embedding: Tensor) -> Tensor:
        weight, bias = self._get_weights("classifier")
        with torch.autocast(embedding.device.type, enabled=False):
            return embedding.float() @ weight + bias

    def _apply_layer(self, feature_maps: Tensor, layer: int) -> Tensor:
        weight, bias = self._get_weights(layer)
        groups, stride, padding = (len(weight), 1, 1) if layer % 2 else (1, 1, 0)
        if layer in STRIDED_LAYERS:
            feature_maps = functional.pad(feature_maps, (0, 1, 0, 1))  # TensorFlow pads only at the end.
            stride, padding = 2, 0
        return functional.relu6(
            functional.conv2d(feature_maps, weight, bias, stride, padding, groups=groups), inplace=True
        )

    def _get_weights(self, name: int | str) -> tuple[Tensor, Tensor]:
        return getattr(self, f"yamnet_{name}_weight"), getattr(self, f"yamnet_{name}_bias")
