"""Refinement of an ellipse between the accumulator's cells, and its tracking through the slices.

An ellipse has five parameters: its centre in mm from the slice's corner, its mean radius, and two
stretches, which are the log axis ratio times the cosine and the sine of twice its angle. Evenly
spaced stretches give evenly different shapes.
"""

import math
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from energyseg.core.volume import Array, Volume
from energyseg.image.parallel import compile_kernel, run_in_parallel
from energyseg.segment.tracing.accumulators import compute_slice_votes

# Refinement may exceed the search's largest stretch, up to this one.
MAX_REFINED_STRETCH = 1.5
SIGMA_PIXELS = 1.0
# The votes of this many slices are computed at once, in parallel.
SLICES_PER_BLOCK = 8
# Tracking ends below this fraction of the first support, or above this shift in radii per slice.
MIN_SUPPORT_FRACTION, MAX_DRIFT = 0.6, 0.5
TRACKING_SCALES = (0.6, 0.7, 0.8, 0.9, 1.0, 1.1, 1.25)
REFINEMENT_STEPS = (0.08, 0.04, 0.02, 0.01)
_ANGLES = np.linspace(0, 2 * np.pi, 64, endpoint=False)
_CIRCLE = np.array([np.cos(_ANGLES), np.sin(_ANGLES)])


@dataclass(frozen=True)
class Ellipse:
    support: float
    slice_index: int
    sign: int
    parameters: tuple[float, ...]

    @property
    def radius(self) -> float:
        return self.parameters[2]

    @property
    def score(self) -> float:
        """A large ellipse with strong edges is the least likely to be due to chance."""
        return float(self.support**2 * self.radius**0.5)

    def measure_distance(self, other: "Ellipse") -> float:
        return math.dist(self.parameters[:2], other.parameters[:2])


def sample_ellipses(parameters: Array) -> tuple[Array, Array]:
    """Return points and inward normals (weighted by arc length) as (ellipse, axis, point)."""
    a, b = parameters[:, 3:].T / 2
    stretch = np.hypot(a, b).clip(1e-9)
    skew = np.moveaxis(np.array([[a, b], [b, -a]]) * np.sinh(stretch) / stretch, 2, 0)
    diagonal = np.cosh(stretch)[:, None, None] * np.eye(2)
    points = parameters[:, :2, None] + parameters[:, 2, None, None] * (diagonal + skew) @ _CIRCLE
    normals = (skew - diagonal) @ _CIRCLE
    return points, normals / np.linalg.norm(normals, axis=1).sum(axis=1)[:, None, None]


class EllipseTracker:
    """Fits ellipses to the slices of `planes`."""

    def __init__(self, planes: Volume, max_radius: float, is_circular: bool) -> None:
        self._planes, self._pixel_mm = planes.array, planes.spacing[1:].copy()
        self._max_radius, self._parameter_count = float(max_radius), 3 if is_circular else 5
        self._get_block = cache(partial(_compute_block_votes, planes.array))

    def track(self, candidate: Ellipse) -> list[Ellipse]:
        """Return the refined candidate, then its sections in the slices on both sides."""
        start = candidate.slice_index
        sections = [first := self._refine(candidate, start, (1.0,))]
        for indices in (range(start + 1, len(self._planes)), range(start - 1, -1, -1)):
            previous = first
            for index in indices:
                section = self._refine(previous, index, TRACKING_SCALES)
                drift = section.measure_distance(previous) / previous.radius
                if section.support < MIN_SUPPORT_FRACTION * first.support or drift > MAX_DRIFT:
                    break
                sections.append(previous := section)
        return sections

    def _refine(self, ellipse: Ellipse, slice_index: int, scales: tuple[float, ...]) -> Ellipse:
        block, offset = divmod(slice_index, SLICES_PER_BLOCK)
        arguments = self._get_block(block)[offset], self._pixel_mm, ellipse.sign, self._max_radius
        parameters = np.array(ellipse.parameters)
        support = _maximise_support(parameters, self._parameter_count, np.array(scales), *arguments)
        return Ellipse(support, slice_index, ellipse.sign, tuple(parameters.tolist()))


def _compute_block_votes(planes: Array, block: int) -> list[Array]:
    planes = planes[block * SLICES_PER_BLOCK :][:SLICES_PER_BLOCK]
    return run_in_parallel(*(partial(compute_slice_votes, plane, SIGMA_PIXELS) for plane in planes))


@compile_kernel
def _maximise_support(
    parameters: Array,
    count: int,
    scales: Array,
    votes: Array,
    pixel_mm: Array,
    sign: int,
    max_radius: float,
) -> float:
    """Hill-climb the first `count` `parameters` in place, from the best of the radius's `scales`.

    Returns the support, or 0 if the radius is at most a pixel.
    """
    best_support, radius, best_radius = -np.inf, parameters[2], parameters[2]
    for scale in scales:
        parameters[2] = scale * radius
        support = _compute_support(parameters, votes, pixel_mm, sign, max_radius)
        if support > best_support:
            best_support, best_radius = support, parameters[2]
    parameters[2] = best_radius
    for step in REFINEMENT_STEPS:
        radius, best_index = parameters[2], 0
        while best_index >= 0:
            best_index, best_value = -1, 0.0
            for move in range(2 * count):
                index = move // 2
                original = parameters[index]
                parameters[index] += step * (radius if index < 3 else 2) * (1 - 2 * (move % 2))
                support = _compute_support(parameters, votes, pixel_mm, sign, max_radius)
                if support > best_support:
                    best_support, best_index, best_value = support, index, parameters[index]
                parameters[index] = original
            if best_index >= 0:
                parameters[best_index] = best_value
    return best_support if parameters[2] > min(pixel_mm[0], pixel_mm[1]) else 0.0


@compile_kernel
def _compute_support(
    parameters: Array, votes: Array, pixel_mm: Array, sign: int, max_radius: float
) -> float:
    """Return the mean vote along the normals of an ellipse, or 0 if it exceeds the limits."""
    stretch = max(np.sqrt(parameters[3] ** 2 + parameters[4] ** 2) / 2, 1e-9)
    if parameters[2] > max_radius or 2 * stretch >= MAX_REFINED_STRETCH:
        return 0.0
    diagonal, skew = np.cosh(stretch), np.sinh(stretch) / stretch / 2
    total = length = 0.0
    for n in range(_CIRCLE.shape[1]):
        cosine, sine = _CIRCLE[0, n], _CIRCLE[1, n]
        u = skew * (parameters[3] * cosine + parameters[4] * sine)
        v = skew * (parameters[4] * cosine - parameters[3] * sine)
        y = (parameters[0] + parameters[2] * (u + diagonal * cosine)) / pixel_mm[0] - 0.5
        x = (parameters[1] + parameters[2] * (v + diagonal * sine)) / pixel_mm[1] - 0.5
        u, v = u - diagonal * cosine, v - diagonal * sine
        length += np.sqrt(u * u + v * v)
        if 0 <= y < votes.shape[1] - 1 and 0 <= x < votes.shape[2] - 1:
            j, i = np.uint32(y), np.uint32(x)
            next_j, next_i, y, x = np.uint32(j + 1), np.uint32(i + 1), y - j, x - i
            for axis, normal in enumerate((u, v)):
                upper = (1 - x) * votes[axis, j, i] + x * votes[axis, j, next_i]
                lower = (1 - x) * votes[axis, next_j, i] + x * votes[axis, next_j, next_i]
                total += normal * ((1 - y) * upper + y * lower)
    return sign * total / length
