"""Numbered stems from a network whose outputs are unnamed, and may be permuted between windows."""

import numpy as np
from scipy.optimize import linear_sum_assignment

from auricle.audio.features import SAMPLE_RATE
from auricle.core.events import FloatArray
from auricle.separation.graphs import SourceGraph
from auricle.separation.spectrum import apply_masks, compute_band_power
from auricle.separation.windows import Stems, Window

SPECTRUM_WEIGHT = 0.1  # Of spectral similarity. Waveform similarity has weight 1.


class SourceSplitter:
    def __init__(self, graph: SourceGraph, names: tuple[str, ...]) -> None:
        self._graph, self._names = graph, names

    def split_window(self, window: Window) -> Stems:
        mono = window.to_mono()
        sources = self._graph.separate_sources((mono if len(mono) else np.zeros(1, np.float32))[None])[0]
        if window.audio.shape == (len(mono), 1) and window.rate == SAMPLE_RATE:
            stems = sources[:, : len(mono), None]
        else:  # The sources are 16 kHz mono, so they are converted to masks for the original audio.
            power = compute_band_power(sources) + 1e-20
            magnitudes = np.sqrt(power)
            stems = apply_masks(window.audio, window.rate, magnitudes / magnitudes.sum(axis=0), power.sum(axis=0))
        return dict(zip(self._names, stems, strict=True))


class PermutationAligner:
    """Matches each window's sources to the previous window's: by waveform in the overlap, else by mean spectrum."""

    def __init__(self) -> None:
        self._tails: FloatArray = np.empty(0)
        self._spectra: FloatArray = np.zeros(1)

    def align_stems(self, window: Window, stems: Stems) -> Stems:
        sources = np.stack(list(stems.values()))
        spectra = compute_band_power(np.stack([Window(source, window.rate, 0, 0).to_mono() for source in sources])).sum(
            axis=1
        )
        if window.left_overlap:
            heads = sources[:, : window.left_overlap].reshape(len(sources), -1)
            similarity = _compute_similarity(self._tails, heads, 0.01 * np.square(window.audio).mean() * heads.shape[1])
            spectral_similarity = _compute_similarity(self._spectra**0.5, spectra**0.5, 0.001 * spectra.sum())
            permutation = linear_sum_assignment(similarity + SPECTRUM_WEIGHT * spectral_similarity, maximize=True)[1]
            sources, spectra = sources[permutation], spectra[permutation]
        self._tails = sources[:, len(window.audio) - window.right_overlap :].reshape(len(sources), -1)
        self._spectra = self._spectra + spectra
        return dict(zip(stems, sources, strict=True))


def _compute_similarity(previous: FloatArray, current: FloatArray, energy_floor: float) -> FloatArray:
    """Return the cosine similarity of each pair of rows, attenuated for rows with less energy than `energy_floor`."""
    previous, current = (
        rows / np.sqrt(np.square(rows).sum(1, keepdims=True) + energy_floor + 1e-30) for rows in (previous, current)
    )
    cosines: FloatArray = previous @ current.T
    return cosines
