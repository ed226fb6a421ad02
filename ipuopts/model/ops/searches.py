"""The searches that an IPU has as ops of its own, in plain torch."""

from __future__ import annotations

import collections
import heapq
import math
from typing import Sequence, Tuple

import torch

_Labels = Tuple[int, ...]


def farthest_points(points: torch.Tensor, count: int, starts_at_random: bool) -> torch.Tensor:
    """Return the indices of `count` points, each as far as can be from those before it."""
    points = points.detach().float().flatten(1)
    distances = points.new_full((len(points),), math.inf)
    picked = [int(torch.randint(len(points), ())) if starts_at_random and count else 0]
    while len(picked) < count:
        distances = distances.minimum((points - points[picked[-1]]).square().sum(1))
        picked.append(int(distances.argmax()))
    return points.new_tensor(picked[:count], dtype=torch.long)


def nearest_points(
    x: torch.Tensor,
    y: torch.Tensor,
    batch_x: Sequence[int] | torch.Tensor | None,
    batch_y: Sequence[int] | torch.Tensor | None,
) -> torch.Tensor:
    """Return the index of the nearest point of `y` for each point of `x`, within the same sample."""
    x, y = (points.detach().float().reshape(len(points), -1) for points in (x, y))
    of_x, of_y = (torch.as_tensor(0 if batch is None else batch).to(x).reshape(-1) for batch in (batch_x, batch_y))
    distances = torch.cdist(x, y, compute_mode="donot_use_mm_for_euclid_dist")
    return distances.masked_fill(of_x[:, None] != of_y, math.inf).argmin(1)


def likeliest_paths(
    log_probs: torch.Tensor, lengths: torch.Tensor, blank: int, beam_width: int, count: int
) -> tuple[torch.Tensor, ...]:
    """Return the log probabilities, the lengths and the labels of each sample's `count` likeliest CTC decodings."""
    steps, batch, _ = log_probs.shape
    scores = log_probs.new_full((batch, count), -math.inf)
    sizes = log_probs.new_zeros((batch, count), dtype=torch.int32)
    labels = log_probs.new_zeros((batch, count, steps), dtype=torch.int32)
    for sample, length in enumerate(lengths.tolist()):
        paths = _beam_search(log_probs[:length, sample].tolist(), blank, beam_width)
        for rank, (path, score) in enumerate(paths[:count]):
            scores[sample, rank], sizes[sample, rank] = score, len(path)
            labels[sample, rank, : len(path)] = labels.new_tensor(path)
    return scores, sizes, labels


def _beam_search(steps: list[list[float]], blank: int, width: int) -> list[tuple[_Labels, float]]:
    """Each beam has two log probabilities: that its path ends in a blank, and that it ends in its last label."""
    beams: list[tuple[_Labels, list[float]]] = [((), [0.0, -math.inf])]
    for step in steps:
        grown: dict[_Labels, list[float]] = collections.defaultdict(lambda: [-math.inf, -math.inf])
        for path, (after_blank, after_label) in beams:
            either = _log_sum(after_blank, after_label)
            for label, score in enumerate(step):
                if label == blank:
                    ways = [(path, 0, either)]
                elif path and path[-1] == label:  # a repeat counts only after a blank
                    ways = [(path, 1, after_label), ((*path, label), 1, after_blank)]
                else:
                    ways = [((*path, label), 1, either)]
                for longer, ending, before in ways:
                    grown[longer][ending] = _log_sum(grown[longer][ending], before + score)
        beams = heapq.nlargest(width, grown.items(), key=lambda beam: _log_sum(*beam[1]))
    return [(path, _log_sum(*endings)) for path, endings in beams]


def _log_sum(first: float, second: float) -> float:
    low, high = sorted((first, second))
    return high if low == -math.inf else high + math.log1p(math.exp(low - high))
