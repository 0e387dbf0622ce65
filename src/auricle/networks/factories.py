"""Networks and network parts that a user's own code builds, named in a recipe as `factory = "MODULE:CALLABLE"`."""

import inspect
import math
import sys
from contextlib import suppress
from pathlib import Path
from pkgutil import resolve_name
from typing import Annotated, Any, Literal, Self, cast

import torch
from pydantic import AfterValidator, Field, JsonValue, model_validator
from torch import Tensor, nn

from auricle.audio.features import Features
from auricle.core.errors import UsageError
from auricle.core.settings import Settings
from auricle.networks.base import DetectionNetwork, NetworkOutput, NetworkSettings
from auricle.networks.functional import resample_steps
from auricle.networks.modular import HOPS_PER_STEP
from auricle.networks.registry import ContextSettings, EncoderSettings, FrontSettings
from auricle.networks.scaling import ScalingName
from auricle.networks.yamnet import STEP_SAMPLES

PROBE_HOPS = 384  # Divisible by the usual pooling factors.
MAX_STRIDE_DOUBLINGS = 6


def _check_factory_name(name: str) -> str:
    module_name, _, callable_name = name.partition(":")
    if name.count(".py:") or not all(map(str.isidentifier, f"{module_name}.{callable_name}".split("."))):
        raise ValueError(f"expected MODULE:CALLABLE, such as my_network:build for my_network.py, got {name!r}")
    return name


FactoryName = Annotated[str, AfterValidator(_check_factory_name)]


class FactorySettings(Settings):
    """Validation imports nothing, so reading a stored recipe runs no code."""

    factory: FactoryName | None = Field(None, description="Your own code, as `MODULE:CALLABLE`.")
    arguments: dict[str, JsonValue] = Field({}, description="Keyword arguments of `factory`.")

    @model_validator(mode="after")
    def _check_arguments(self) -> Self:
        if self.arguments and not self.factory:
            raise ValueError("arguments requires factory")
        return self

    def call_factory(self, *positional: object) -> Any:
        """Import the factory, from an installed package or the current directory, and call it."""
        if self.factory is None:
            raise UsageError("kind = factory requires factory = MODULE:CALLABLE.")
        if str(Path.cwd()) not in sys.path:
            sys.path.append(str(Path.cwd()))
        try:
            function = resolve_name(self.factory)
            inspect.signature(function).bind(*positional, **self.arguments)
        except (ImportError, AttributeError, TypeError) as error:
            raise UsageError(f"Cannot call factory {self.factory}: {error}.") from error
        return function(*positional, **self.arguments)

    def build_module(self, *positional: object) -> nn.Module:
        if not isinstance(module := self.call_factory(*positional), nn.Module):
            raise UsageError(f"{self.factory} must return a torch.nn.Module, got {type(module).__name__}.")
        return module

    def probe_module(self, module: nn.Module, input_shape: tuple[int, ...], expected: tuple[int | str, ...]) -> Tensor:
        """Return the output for a random input. A string in the `expected` shape matches any size."""
        was_training = module.training
        try:
            with torch.no_grad():
                output = module.eval()(torch.rand(input_shape))
        except (RuntimeError, ValueError) as error:
            raise UsageError(f"The module of {self.factory} fails on input shape {input_shape}: {error}") from error
        finally:
            module.train(was_training)
        shape = tuple(output.shape) if isinstance(output, Tensor) else ()
        if len(shape) != len(expected) or any(
            isinstance(size, int) and size != actual for size, actual in zip(expected, shape, strict=True)
        ):
            raise UsageError(
                f"The module of {self.factory} must map shape {input_shape} to ({', '.join(map(str, expected))}), "
                f"got {shape or type(output).__name__}."
            )
        return cast(Tensor, output)


class FactoryNetworkSettings(FactorySettings, NetworkSettings):
    """`factory(mel_count, class_count)` returns a module from (batch, hops, mels) to logits (batch, time, classes)."""

    kind: Literal["factory"] = "factory"
    scaling: ScalingName = Field("bin", description="The normalisation of the module's log-mel input.")

    def build(self, features: Features, classes: tuple[str, ...]) -> "FactoryNetwork":
        module = self.build_module(features.mels, len(classes))

        def count_frames(hop_count: int) -> int:
            return self.probe_module(module, (2, hop_count, features.mels), (2, "frames", len(classes))).shape[1]

        frame_hops = max(round(PROBE_HOPS / count_frames(PROBE_HOPS)), 1)
        # Inputs are multiples of the stride, so it is the shortest input that the module accepts.
        stride_hops = math.lcm(frame_hops, HOPS_PER_STEP)
        for _ in range(MAX_STRIDE_DOUBLINGS):
            with suppress(UsageError):
                if count_frames(stride_hops) and count_frames(3 * stride_hops):
                    break
            stride_hops *= 2
        else:
            raise UsageError(f"The module of {self.factory} must accept inputs of any length.")
        sizes = stride_hops * features.hop, frame_hops * features.hop
        return FactoryNetwork(module, features, classes, self.scaling, *sizes)


class FactoryNetwork(DetectionNetwork):
    """Its clip scores are the linear softmax of its frame scores, and its embedding is its logits."""

    def __init__(self, module: nn.Module, features: Features, classes: tuple[str, ...], *layout: Any) -> None:
        super().__init__(features, classes, *layout)
        self.module, self.front_width = module, len(classes)

    def forward_scaled(self, scaled_mels: Tensor, audio: Tensor | None = None) -> NetworkOutput:
        logits = self.module(scaled_mels).float()
        # Unpadded convolutions lose a few frames, so each frame takes the nearest output.
        frame_count = scaled_mels.shape[1] // (self.frame_samples // self.features.hop)
        positions = 2 * torch.arange(frame_count, device=logits.device) + 1
        logits = logits[:, positions * logits.shape[1] // (2 * frame_count)]
        frames = logits.sigmoid()
        clip = (frames.square().sum(1) / frames.sum(1).clamp(min=1e-7)).clamp(max=1)
        return NetworkOutput(frames, clip, logits[:, :: self.stride_samples // self.frame_samples], logits)


class FactoryPart(nn.Module):
    def __init__(self, module: nn.Module, example_output: Tensor) -> None:
        super().__init__()
        self.module, self.width = module, example_output.shape[2]

    def forward(self, inputs: Tensor) -> Tensor:
        return cast(Tensor, self.module(inputs))


class FactoryFront(FactorySettings, FrontSettings):
    """`factory(mel_count)` returns a module from (batch, 1, hops, mels) to (batch, hops // 4, width)."""

    kind: Literal["factory"] = "factory"

    def build(self, mel_count: int) -> FactoryPart:
        module, expected = self.build_module(mel_count), (2, PROBE_HOPS // HOPS_PER_STEP, "width")
        return FactoryPart(module, self.probe_module(module, (2, 1, PROBE_HOPS, mel_count), expected))


class FactoryContext(FactorySettings, ContextSettings):
    """`factory(input_width)` returns a module from (batch, steps, input_width) to (batch, steps, width)."""

    kind: Literal["factory"] = "factory"

    def build(self, input_width: int) -> FactoryPart:
        module = self.build_module(input_width)
        return FactoryPart(module, self.probe_module(module, (2, 16, input_width), (2, 16, "width")))


class FactoryEncoder(FactorySettings, EncoderSettings):
    """`factory()` returns a module from 16 kHz audio (batch, samples) to (batch, frames, width), at any frame rate."""

    kind: Literal["factory"] = "factory"

    def build(self) -> "ResampledEncoder":
        module = self.build_module()
        encoder = ResampledEncoder(module, self.probe_module(module, (2, 16 * STEP_SAMPLES), (2, "frames", "width")))
        return encoder if self.fine_tune else encoder.requires_grad_(False).train()


class ResampledEncoder(FactoryPart):
    def train(self, mode: bool = True) -> Self:
        """A frozen encoder stays in evaluation mode."""
        return super().train(mode and any(weight.requires_grad for weight in self.parameters()))

    def forward(self, inputs: Tensor) -> Tensor:
        return resample_steps(self.module(inputs), inputs.shape[1] // STEP_SAMPLES)
