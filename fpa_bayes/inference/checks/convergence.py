"""Rank-normalised split R-hat and bulk ESS (Vehtari et al., 2021) for many quantities at once.

ArviZ gives the same figures, but one quantity at a time, which would take longer than the fit.
"""

import numpy as np
from scipy import fft
from scipy.special import ndtri


def rhat_and_ess(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For continuous draws (quantity, chain, draw)."""
    half = draws.shape[2] // 2
    halves = np.concatenate([draws[..., :half], draws[..., -half:]], axis=1)
    bulk = _normal_scores(halves)
    tails = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    return np.maximum(_rhat(bulk), _rhat(tails)), _ess(bulk)


def _normal_scores(draws: np.ndarray) -> np.ndarray:
    flat = draws.reshape(len(draws), -1)
    size = flat.shape[1]
    scores = np.empty(flat.shape, np.float32)
    ranked = ndtri((np.arange(1, size + 1) - 0.375) / (size + 0.25)).astype(np.float32)
    np.put_along_axis(scores, np.argsort(flat), ranked[None], axis=1)
    return scores.reshape(draws.shape)


def _variances(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Within chains, and over all of them."""
    within = draws.var(2, ddof=1).mean(1)
    return within, within * (1 - 1 / draws.shape[2]) + draws.mean(2).var(1, ddof=1)


def _rhat(draws: np.ndarray) -> np.ndarray:
    within, overall = _variances(draws)
    return np.sqrt(overall / within)


def _ess(draws: np.ndarray) -> np.ndarray:
    _, chains, length = draws.shape
    padded = fft.next_fast_len(2 * length, real=True)
    spectrum = fft.rfft(draws - draws.mean(2, keepdims=True), padded)
    covariance = fft.irfft((np.abs(spectrum) ** 2).mean(1), padded)[:, :length] / length
    within, overall = _variances(draws)
    correlation = 1 - (within[:, None] - covariance) / overall[:, None]
    correlation[:, 0] = 1
    # Geyer's rule: sum pairs of lags while they are positive, and never let them grow.
    pairs = correlation[:, 0 : length - 1 : 2] + correlation[:, 1:length:2]
    time = 2 * np.maximum(np.minimum.accumulate(pairs, axis=1), 0).sum(1) - 1
    return chains * length / np.maximum(time, 1 / np.log10(chains * length))
