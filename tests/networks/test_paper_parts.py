import pytest
import torch
from torch.nn import functional

from auricle.networks.conformer import ConformerContext, RelativeAttention
from auricle.networks.dropout import Dropout
from auricle.networks.fronts import FDY_TEMPERATURE, DynamicConvolution, PlainFront, ResidualFront, SkipFront


@pytest.fixture(autouse=True)
def set_seed():
    torch.manual_seed(0)


@pytest.mark.parametrize("mel_count", [8, 100, 128, 256])
@pytest.mark.parametrize("settings", [PlainFront(kernels=2), ResidualFront(), SkipFront(filters=8)])
def test_front_accepts_any_mel_count(settings, mel_count):
    front = settings.build(mel_count)
    assert front(torch.randn(2, 1, 12, mel_count)).shape == (2, 3, front.width)


def test_skip_front_sizes_match_report():
    front, sizes = SkipFront().build(128), []
    for layer in front.modules():
        if isinstance(layer, torch.nn.Conv2d):
            layer.register_forward_pre_hook(lambda _, inputs: sizes.append(tuple(inputs[0].shape[1:])))
    front(torch.randn(1, 1, 628, 128))
    channels, bins = [1, 16, 16, 32, 32, 128, 64, 128, 128, 128], [128, 64, 32, 32, 32, 16, 8, 4, 2, 1]
    assert sizes == list(zip(channels, [628, 314, *[157] * 8], bins, strict=True))


def test_dynamic_convolution_uses_one_kernel_per_bin():
    layer, feature_maps = DynamicConvolution(3, 5, kernels=4), torch.randn(1, 3, 6, 7)
    torch.nn.init.normal_(layer.attention[-1].weight, std=30)
    kernel_weights = (layer.attention(feature_maps.mean(2))[0] / FDY_TEMPERATURE).softmax(0)
    for bin_index in range(7):
        kernel = torch.tensordot(kernel_weights[:, bin_index], layer.kernels.weight.unflatten(0, (4, 5)), 1)
        torch.testing.assert_close(
            layer(feature_maps)[..., bin_index], functional.conv2d(feature_maps, kernel, padding=1)[..., bin_index]
        )


def test_relative_attention_matches_formula():
    layer, steps = RelativeAttention(8, heads=1), torch.randn(5, 8)
    content_bias, distance_bias = (
        torch.nn.init.normal_(bias)[0, 0] for bias in (layer.content_bias, layer.distance_bias)
    )

    def compute_score(i, j):
        query, angles = layer.query(steps[i]), (i - j) * layer.frequencies
        distance = layer.distance(torch.cat([angles.sin(), angles.cos()]))
        return ((query + content_bias) @ layer.key(steps[j]) + (query + distance_bias) @ distance) / 8**0.5

    weights = torch.stack([compute_score(i, j) for i in range(5) for j in range(5)]).view(5, 5).softmax(1)
    torch.testing.assert_close(layer(steps[None])[0], layer.output(weights @ layer.value(steps)))


def test_conformer_size_is_linear_in_block_count():
    counts = [
        sum(weight.numel() for weight in ConformerContext(blocks=blocks).build(16).parameters()) for blocks in (1, 2, 3)
    ]
    assert counts[2] - counts[1] == counts[1] - counts[0] > 0


@pytest.mark.parametrize("rate", [0.1, 0.5])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_dropout_preserves_mean_and_layout_and_is_seeded(rate, dtype):
    feature_maps = torch.ones(7, 9, 41, 43, dtype=dtype).to(memory_format=torch.channels_last)
    first, repeated = ((torch.manual_seed(1), Dropout(rate)(feature_maps))[1] for _ in range(2))
    assert (first == 0).float().mean() == pytest.approx(rate, abs=0.01)
    assert first.float().mean() == pytest.approx(1, abs=0.02)
    assert first.stride() == feature_maps.stride()
    assert torch.equal(first, repeated)
    assert not torch.equal(first, Dropout(rate)(feature_maps))
    assert torch.equal(Dropout(rate).eval()(feature_maps), feature_maps)
