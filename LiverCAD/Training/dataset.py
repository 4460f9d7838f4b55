"""Labelled scans as tensors, and randomly warped patches of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage
from scipy.spatial.transform import Rotation
from torch import Tensor
from torch.nn import functional

from Training.batch import Batch
from Training.config import TrainingConfig
from Training.fields import blur, upsample

LIVER, LESION, UNCERTAIN = 1, 2, 3
PORTAL, HEPATIC, UNTYPED_VESSEL = 1, 2, 3
KNOT_SPACING_MM = 45.0
# Cases with expert lesion labels are few, so each is sampled this much more often.
EXPERT_CASE_WEIGHT = 2.2
TRUNCATION_PROBABILITY = 0.1


@dataclass(frozen=True)
class Case:
    """One scan in canonical orientation. `vessels` and `segments` are zero if not labelled."""

    hu: NDArray[Any]
    labels: NDArray[Any]  # LIVER, LESION or UNCERTAIN
    vessels: NDArray[Any]
    segments: NDArray[Any]
    spacing: NDArray[Any]
    has_expert_lesions: bool

    @property
    def has_vein_types(self) -> bool:
        return bool((self.vessels == PORTAL).any() and not (self.vessels == UNTYPED_VESSEL).any())


class _PreparedCase:
    def __init__(self, case: Case, config: TrainingConfig, device: torch.device) -> None:
        labels, liver = case.labels, case.labels > 0
        masks = [liver, labels == LESION, labels == UNCERTAIN]
        masks += [case.vessels == PORTAL, case.vessels > PORTAL]
        images = torch.stack([torch.tensor(a, device=device).float() for a in (case.hu, *masks)])
        # Inference averages voxels when it downsamples.
        ratio = np.array(config.spacing_mm) / case.spacing
        if ratio.max() > 1.5:
            images = blur(images, np.sqrt((ratio**2 - 1).clip(0) / 12))
        self.images = images.half().contiguous()
        self.segments = torch.tensor(case.segments, device=device)
        self.spacing = case.spacing
        self.values = [np.median(case.hu[labels == LIVER]), case.hu.max()]
        self.values += [case.vessels.any(), case.has_vein_types]
        self.liver_indices = np.argwhere(liver)[::7].copy()
        self.center = (self.liver_indices.min(0) + self.liver_indices.max(0)) / 2
        components, _ = ndimage.label(labels == LESION)
        members = ndimage.value_indices(components, ignore_value=0).values()
        self.lesion_indices = [np.stack(indices, axis=1) for indices in members]


class PatchSampler:
    def __init__(
        self, cases: list[Case], config: TrainingConfig, device: torch.device, seed: int
    ) -> None:
        self._cases = [_PreparedCase(case, config, device) for case in cases]
        weights = np.array([EXPERT_CASE_WEIGHT if case.has_expert_lesions else 1 for case in cases])
        self._probabilities = weights / weights.sum()
        self._config, self._device, self._rng = config, device, np.random.default_rng(seed)

    def sample_batch(self) -> Batch:
        config, rng = self._config, self._rng
        indices = rng.choice(len(self._cases), config.batch_size, p=self._probabilities)
        cases = [self._cases[index] for index in indices]
        boxes, knots = zip(*map(self._sample_knots, cases), strict=True)
        grids = upsample(self._to_device(knots), config.patch_shape).movedim(1, -1).contiguous()
        images, segments = [], []
        for case, box, grid in zip(cases, boxes, grids, strict=True):
            if rng.random() < TRUNCATION_PROBABILITY:
                _truncate_grid(grid, rng)
            images.append(_interpolate(case.images[:, *box], grid, "bilinear"))
            segments.append(_interpolate(case.segments[None, *box], grid, "nearest")[0])
        channels = torch.stack(images, 1)
        values = self._to_device([case.values for case in cases]).T[..., None, None, None]
        tensors = (*channels, torch.stack(segments), torch.zeros_like(channels[0]), *values)
        return Batch(np.array(config.spacing_mm), rng, *tensors)

    def _to_device(self, values: ArrayLike) -> Tensor:
        return torch.from_numpy(np.array(values, np.float32)).to(self._device, non_blocking=True)

    def _sample_knots(self, case: _PreparedCase) -> tuple[list[slice], NDArray[Any]]:
        """Return a box, and the control points of a random warp in it for `grid_sample`."""
        config, rng = self._config, self._rng
        extent_mm = np.array(config.patch_shape) * config.spacing_mm
        axes = [np.linspace(-mm / 2, mm / 2, int(mm / KNOT_SPACING_MM) + 2) for mm in extent_mm]
        points = np.stack(np.meshgrid(*axes, indexing="ij"), -1)
        points += rng.normal(0, rng.uniform(0, config.max_warp_mm), points.shape)
        rotation = Rotation.from_rotvec(rng.normal(0, config.rotation_degrees), degrees=True)
        scale = rng.uniform(0.84, 1.18) * rng.uniform(0.87, 1.15, 3)
        indices = (points * scale) @ rotation.as_matrix() / case.spacing
        indices += self._sample_center(case, extent_mm / case.spacing)
        last = np.array(case.segments.shape) - 1
        start = indices.min((0, 1, 2)).clip(0, last).astype(int)
        stop = (indices.max((0, 1, 2)) + 1).clip(0, last).astype(int) + 1
        knots = (2 * (indices - start) + 1) / (stop - start) - 1
        return list(map(slice, start, stop)), np.moveaxis(knots, -1, 0)[::-1]

    def _sample_center(self, case: _PreparedCase, extent: NDArray[Any]) -> Any:
        rng, network_name = self._rng, self._config.name
        if network_name == "segments":
            return case.center + rng.normal(0, 0.06, 3) * extent
        if network_name == "organ" and rng.random() < 0.4:
            return rng.uniform(0.1, 0.9, 3) * case.segments.shape
        # A patient's only lesion is sampled less often than one of many, against memorisation.
        if network_name in ("detail", "small_lesions") and rng.random() < min(
            0.5, 0.15 * len(case.lesion_indices) ** 0.5
        ):
            lesion = case.lesion_indices[rng.integers(len(case.lesion_indices))]
            return rng.choice(lesion) + rng.uniform(-0.3, 0.3, 3) * extent
        return rng.choice(case.liver_indices) + rng.normal(0, 0.12, 3) * extent


def _interpolate(images: Tensor, grid: Tensor, mode: str) -> Tensor:
    return functional.grid_sample(images[None].float(), grid[None], mode, "border", False)[0]


def _truncate_grid(grid: Tensor, rng: np.random.Generator) -> None:
    """Simulate a scan that ends inside the liver, which inference pads with its last slice."""
    last = int(rng.integers(len(grid) // 4, 3 * len(grid) // 4))
    grid[slice(last, None) if last > len(grid) / 2 else slice(None, last)] = grid[last].clone()
