"""Seven saliency maps, from -1 (hypodense lesion) to 1 (hyperdense lesion).

They are scaled by HU and noise, not by their maximum, so that a healthy liver stays near 0 and
lesions do not suppress one another.
"""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np

from energyseg.core.volume import Array, Volume
from energyseg.image.distance import compute_signed_distance
from energyseg.image.parallel import compile_kernel, run_in_parallel
from energyseg.image.resample import resample
from energyseg.image.smoothing import smooth_box, smooth_gaussian
from energyseg.liver.organ.parenchyma import Parenchyma

PYRAMID_MM = (2.0, 3.0, 4.5, 7.0, 11.0)
SPHERE_RADIUS_VOXELS = 3
WINDOW_MM, PAIR_DISTANCE_MM = 7.0, 3.0
_DIRECTIONS = np.array([step for step in itertools.product((-1, 0, 1), repeat=3) if any(step)])
_SPHERE = np.rint(SPHERE_RADIUS_VOXELS * _DIRECTIONS / np.linalg.norm(_DIRECTIONS, axis=1)[:, None])


@dataclass(frozen=True)
class _Contrast:
    """Contrast to the parenchyma, where 1 is the detection limit."""

    volume: Volume

    @property
    def values(self) -> Array:
        return self.volume.array

    @cached_property
    def pyramid(self) -> list[Volume]:
        return [resample(self.volume, self.volume.grid.with_spacing(mm)) for mm in PYRAMID_MM]

    def to_voxels(self, mm: float) -> Array:
        return np.maximum(1, np.round(mm / self.volume.spacing)).astype(int)

    def combine_scales(self, responses: Iterable[Array]) -> Array:
        """Return, per voxel, the response of the pyramid level with the largest magnitude."""
        levels = [lv.with_array(r) for lv, r in zip(self.pyramid, responses, strict=True)]
        combined = levels.pop()
        for level in reversed(levels):
            coarser, finer = resample(combined, level.grid).array, level.array
            combined = level.with_array(np.where(abs(coarser) > abs(finer), coarser, finer))
        return resample(combined, self.volume.grid).array

    def apply_neighbourhood_kernel(self, kernel: Callable[..., None]) -> Array:
        """Run `kernel` with the six neighbours at `PAIR_DISTANCE_MM`."""
        radius = self.to_voxels(PAIR_DISTANCE_MM)
        padded = np.pad(self.values, [(n, n) for n in radius])
        offsets = radius * np.array(padded.strides) // padded.itemsize
        out = np.zeros_like(padded)
        kernel(padded.ravel(), np.r_[offsets, -offsets], out.ravel())
        return out[tuple(slice(n, -n) for n in radius)]


def _compute_difference_map(contrast: _Contrast) -> Array:
    return contrast.values / 2


def _compute_histogram_map(contrast: _Contrast) -> Array:
    """Weight the contrast by the distance to the dominant class of the histogram."""
    distance = compute_signed_distance(np.abs(contrast.values) < 0.8, contrast.volume.spacing, 4.0)
    return contrast.values * distance.clip(0) / 4


def _compute_cooccurrence_map(contrast: _Contrast) -> Array:
    """Respond where both voxels of a pair deviate from the parenchyma with the same sign."""
    return contrast.apply_neighbourhood_kernel(_average_pair_contrast) / 1.2


def _compute_window_map(contrast: _Contrast) -> Array:
    """Return the bright fraction of a sliding window minus its dark fraction."""
    votes = (contrast.values > 1).astype(np.float32) - (contrast.values < -1)
    return smooth_box(votes, contrast.to_voxels(WINDOW_MM) | 1)


def _compute_texture_map(contrast: _Contrast) -> Array:
    """Respond to flat and spot local binary patterns that deviate from the parenchyma."""
    return contrast.apply_neighbourhood_kernel(_score_binary_patterns)


def _compute_shape_map(contrast: _Contrast) -> Array:
    """Respond where a voxel differs from a whole sphere around it, unlike a tube or a sheet."""
    responses = []
    for level in contrast.pyramid:
        padded = np.pad(level.array, SPHERE_RADIUS_VOXELS)
        offsets = (_SPHERE @ np.array(padded.strides) / padded.itemsize).astype(np.int64)
        out = np.zeros_like(padded)
        _find_min_sphere_contrast(padded.ravel(), offsets, out.ravel())
        responses.append(out[(slice(SPHERE_RADIUS_VOXELS, -SPHERE_RADIUS_VOXELS),) * 3])
    return contrast.combine_scales(responses) / 1.2


def _compute_blob_map(contrast: _Contrast) -> Array:
    """Return the difference of Gaussians where it has the sign of the contrast."""
    responses = []
    for level in contrast.pyramid:
        response = level.array - smooth_gaussian(level.array, 2.0, truncate=2)
        responses.append(np.where(response * level.array > 0, response, 0))
    return contrast.combine_scales(responses) / 1.2


SALIENCY_MAPS: dict[str, Callable[[_Contrast], Array]] = {
    "difference": _compute_difference_map,
    "histogram": _compute_histogram_map,
    "co-occurrence": _compute_cooccurrence_map,
    "window": _compute_window_map,
    "texture": _compute_texture_map,
    "shape": _compute_shape_map,
    "blob": _compute_blob_map,
}


def compute_saliency(parenchyma: Parenchyma, map_names: Iterable[str] = SALIENCY_MAPS) -> Array:
    """Return the voxel-wise median of the named maps; 0 outside the liver."""
    contrast, indices = _Contrast(parenchyma.contrast), np.flatnonzero(parenchyma.liver)

    def compute_map(name: str) -> Array:
        return SALIENCY_MAPS[name](contrast).take(indices).clip(-1, 1)

    maps = np.stack(run_in_parallel(*(partial(compute_map, name) for name in map_names)), axis=1)
    maps.sort(axis=1)  # over twice as fast as np.median
    count = maps.shape[1]
    saliency = np.zeros(parenchyma.liver.shape, np.float32)
    saliency.ravel()[indices] = (maps[:, count // 2] + maps[:, (count - 1) // 2]) / 2
    return saliency


@compile_kernel
def _average_pair_contrast(values: Array, offsets: Array, out: Array) -> None:
    for n in range(len(values)):
        if values[n] != 0:
            sign, total = np.sign(values[n]), 0.0
            for offset in offsets:
                total += max(min(sign * values[n], sign * values[n + offset]), 0)
            out[n] = sign * total / len(offsets)


@compile_kernel
def _score_binary_patterns(values: Array, offsets: Array, out: Array) -> None:
    for n in range(len(values)):
        if abs(values[n]) > 0.7:
            sign, set_bits = np.sign(values[n]), 0
            for offset in offsets:
                set_bits += sign * (values[n + offset] - values[n]) > 0.7
            out[n] = sign * (1 - set_bits / 4) * min(abs(values[n]) / 1.5, 1) * (set_bits < 4)


@compile_kernel
def _find_min_sphere_contrast(values: Array, offsets: Array, out: Array) -> None:
    for n in range(len(values)):
        if abs(values[n]) > 0.3:
            sign, minimum = np.sign(values[n]), abs(values[n])
            for offset in offsets:
                minimum = min(minimum, sign * (values[n] - values[n + offset]))
            out[n] = sign * max(minimum, 0)
