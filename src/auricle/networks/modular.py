"""A detection network of exchangeable parts: a front, an optional pretrained encoder, a context and a head."""

from typing import Annotated, Literal, Self

import torch
from pydantic import BeforeValidator, Field, PositiveFloat, PositiveInt, SerializeAsAny
from torch import Tensor, nn

from auricle.audio.features import Features
from auricle.core.settings import Settings
from auricle.networks.base import ClassAxis, DetectionNetwork, NetworkOutput, NetworkSettings, freeze_batch_norms
from auricle.networks.dropout import Dropout, DropoutRate
from auricle.networks.fronts import PlainFront
from auricle.networks.gru import GruContext
from auricle.networks.registry import CONTEXTS, ENCODERS, FRONTS, ContextSettings, EncoderSettings, FrontSettings
from auricle.networks.scaling import ScalingName

HOPS_PER_STEP = 4  # The temporal downsampling factor of every front.


class BatchNormSettings(Settings):
    epsilon: PositiveFloat = Field(1e-05, description="Added to the variance.")
    momentum: float = Field(default=0.1, gt=0, le=1, description="As in PyTorch: the weight of the latest batch.")


class ModularSettings(NetworkSettings):
    kind: Literal["modular"] = "modular"
    scaling: ScalingName = Field(
        "bin",
        description="Standardise each mel bin, map each bin or clip to [0, 1], or subtract a level.",
    )
    front: Annotated[SerializeAsAny[FrontSettings], BeforeValidator(FRONTS.parse_table)] = PlainFront()
    batch_norm: BatchNormSettings | None = Field(
        None, description="Overrides the settings of the front's 2-D batch norms."
    )
    pretrained_front: bool = Field(
        False, description="The front keeps its batch statistics, and trains at `training.encoder_learning_rate`."
    )
    encoder: Annotated[SerializeAsAny[EncoderSettings] | None, BeforeValidator(ENCODERS.parse_table)] = None
    encoder_width: PositiveInt = Field(192, description="The encoder's output is projected to this width.")
    context: Annotated[SerializeAsAny[ContextSettings], BeforeValidator(CONTEXTS.parse_table)] = GruContext()
    dropout: DropoutRate = Field(0.5, description="Before the head, and on the encoder's output.")
    attention_over: Literal["time", "classes"] = Field(
        "time", description='The softmax axis of attention pooling. The official baseline uses "classes".'
    )
    frames_per_step: Literal[1, 2, 4] = Field(1, description="Output frames per step of four hops.")

    def build(self, features: Features, classes: tuple[str, ...]) -> "ModularNetwork":
        return ModularNetwork(self, features, classes)

    @property
    def has_encoder(self) -> bool:
        return self.encoder is not None


class ModularNetwork(DetectionNetwork):
    def __init__(self, settings: ModularSettings, features: Features, classes: tuple[str, ...]) -> None:
        stride = HOPS_PER_STEP * features.hop
        super().__init__(features, classes, settings.scaling, stride, stride // settings.frames_per_step)
        self.settings = settings
        self.front = settings.front.build(features.mels)
        for module in self.front.modules():
            if settings.batch_norm and isinstance(module, nn.BatchNorm2d):
                module.eps, module.momentum = settings.batch_norm.epsilon, settings.batch_norm.momentum
        self.encoder = settings.encoder.build() if settings.encoder else None
        self.front_width = self.embedding_width = self.front.width
        if self.encoder is not None:
            self.adapter = nn.Sequential(
                nn.LayerNorm(self.encoder.width),
                Dropout(settings.dropout),
                nn.Linear(self.encoder.width, settings.encoder_width),
                nn.ReLU(),
            )
            self.embedding_width += settings.encoder_width
        self.context = settings.context.build(self.embedding_width)
        self.dropout = Dropout(settings.dropout)
        self.classifier, self.attention = (
            nn.Linear(self.context.width, settings.frames_per_step * len(classes)) for _ in range(2)
        )
        self.class_axes = dict.fromkeys(
            ("classifier.weight", "classifier.bias", "attention.weight", "attention.bias"),
            ClassAxis(0, outer_size=settings.frames_per_step),
        )

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        if self.settings.pretrained_front:
            freeze_batch_norms(self.front)
        return self

    def list_pretrained_modules(self) -> list[nn.Module]:
        return super().list_pretrained_modules() + [self.front] * self.settings.pretrained_front

    def get_encoder(self) -> nn.Module | None:
        return self.encoder

    def forward_scaled(self, scaled_mels: Tensor, audio: Tensor | None = None) -> NetworkOutput:
        return self.forward_encoded(scaled_mels, None if self.encoder is None else self.encoder(audio))

    def forward_encoded(self, scaled_mels: Tensor, encoder_output: Tensor | None) -> NetworkOutput:
        return self.forward_embedding(self.front(scaled_mels.unsqueeze(1)), encoder_output)

    def forward_embedding(self, embedding: Tensor, encoder_output: Tensor | None) -> NetworkOutput:
        """Score the outputs of the front and of the encoder, each shaped (batch, steps, width)."""
        if encoder_output is not None:
            embedding = torch.cat([embedding, self.adapter(encoder_output)], 2)
        states = self.dropout(self.context(embedding))
        with torch.autocast(states.device.type, enabled=False):
            shape = (states.shape[0], -1, len(self.classes))
            logits, attention = (layer(states.float()).reshape(shape) for layer in (self.classifier, self.attention))
            weights = attention.softmax(1 if self.settings.attention_over == "time" else 2).clamp(min=1e-7)
            frames = logits.sigmoid()
            return NetworkOutput(frames, ((frames * weights).sum(1) / weights.sum(1)).clamp(max=1), embedding, logits)
