"""Random crops around the structures of real scans."""

import itertools
from collections import Counter
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from Training.prompt import fields
from Training.prompt.fields import SIZE, sample_flag, sample_log_uniform, sample_uniform
from Training.prompt.structures import POINT_COUNT, Case

KIND_WEIGHTS = {
    "region": 24.0,
    "lesion": 17.0,
    "liver": 13.0,
    "vein": 3.0,
    "hippocampus": 2.5,
    "atrium": 4.0,
    "ventricle": 3.0,
    "lung": 1.0,
    "ct-organ": 9.0,
    "ct-bone": 6.0,
    "ct-vessel": 4.0,
    "ct-muscle": 3.0,
    "mr-organ": 5.0,
}
MIN_SIDE_VOXELS = 22
MAX_SIDE_MM = 600.0


class Scenes(NamedTuple):
    image: Tensor
    target: Tensor  # the fraction of each cell that belongs to the structure
    clickable: Tensor  # the part of the target that a user would click
    valid: Tensor  # 1 inside the scan
    is_lesion: Tensor  # one flag for each sample, as is the next
    is_centred: Tensor  # whether the first click belongs in the middle of the crop


def sample_relative_size(count: int) -> Tensor:
    """Return a structure's extent over the crop's side: fitted, zoomed out or zoomed in."""
    choice = sample_uniform(count, 0, 1)
    unfitted = torch.where(
        choice < 0.24, sample_log_uniform(count, 0.11, 0.42), sample_log_uniform(count, 0.9, 2.8)
    )
    return torch.where(choice < 0.42, unfitted, sample_log_uniform(count, 0.42, 0.9))


def sample_centring(relative_size: Tensor) -> Tensor:
    """Flag crops that are centred on the click, as the first crop of a real run is.

    Otherwise the network reads the structure's size from the click's offset.
    """
    is_fitted = (relative_size > 0.42) & (relative_size < 0.9)
    return (torch.rand_like(relative_size) < torch.where(is_fitted, 0.35, 0.7)).float()


def _sample_axes(count: int) -> Tensor:
    """Return the crop's axes in the scan's, as rows. Mostly, axis 0 crosses the scan's slices."""
    first = (torch.randint(1, 3, (count, 1)) * (torch.rand(count, 1) < 0.25)).long()
    second = torch.randint(1, 3, (count, 1))
    order = (first + torch.cat([torch.zeros_like(first), second, 3 - second], 1)) % 3
    scale = sample_flag(count, 0.55) * sample_uniform(count, 0, 0.4)
    axes = torch.eye(3)[order] + torch.randn(count, 3, 3) * scale.view(-1, 1, 1)
    return fields.orthonormalize(axes) * (2 * sample_flag(count, 0.5, 3) - 1).view(-1, 3, 1)


class CropSampler:
    """Holds all scans in flat buffers, so that one gather serves a whole batch."""

    def __init__(self, cases: list[Case]) -> None:
        rows, points, kinds, weights = [], [], [], []
        image_offset = layer_offset = 0
        for case in cases:
            for item in case.structures:
                offset = layer_offset + item.layer * case.image.size
                rows.append([image_offset, offset, item.low, item.high, *case.image.shape])
                points_mm = np.stack([item.points, item.deep_points]) * case.spacing
                points.append(points_mm)
                kinds.append(item.kind)
                # Larger structures have more reliable labels.
                weights.append(np.prod(points_mm[0].std(axis=0) + 0.5) ** 0.45)
            image_offset += case.image.size
            layer_offset += len(case.layers) * case.image.size
        totals: Counter[str] = Counter()
        for kind, weight in zip(kinds, weights, strict=True):
            totals[kind] += weight
        weights = [w * KIND_WEIGHTS[k] / totals[k] for k, w in zip(kinds, weights, strict=True)]
        self.thresholds = torch.tensor(np.cumsum(weights)[:-1] / sum(weights)).float()
        self.rows = torch.tensor(rows)
        self.points = torch.tensor(np.array(points)).float()
        self.is_lesion = torch.tensor([kind == "lesion" for kind in kinds]).float()
        spacings = [case.spacing for case in cases for _ in case.structures]
        self.spacings = torch.tensor(np.array(spacings)).float()
        self.images = torch.cat([torch.tensor(case.image).half().flatten() for case in cases])
        self.layers = torch.cat([torch.tensor(x).flatten() for case in cases for x in case.layers])

    def sample(self, count: int) -> tuple[Scenes, Tensor]:
        """Return crops, and for each a random constant per label to simulate other contrasts."""
        indices = torch.searchsorted(self.thresholds, torch.rand(count))
        coordinates, is_centred = self._sample_coordinates(indices)
        rows = self.rows[indices].view(count, -1, 1, 1, 1)
        image_offset, layer_offset, low, high, shape = torch.split(rows, [1, 1, 1, 1, 3], 1)
        valid = ((coordinates > -0.5) & (coordinates < shape - 0.5)).all(1, keepdim=True).float()
        coordinates = coordinates.clamp(min=0).minimum(shape - 1.001)
        corner = coordinates.long()
        upper = coordinates - corner
        weights = (torch.split(1 - upper, 1, 1), torch.split(upper, 1, 1))
        height, width = shape[:, 1:2], shape[:, 2:]
        base = (corner[:, :1] * height + corner[:, 1:2]) * width + corner[:, 2:]
        phase = sample_uniform(count, 10, 100)
        image, target, clickable, offsets = torch.zeros(4, count, 1, SIZE, SIZE, SIZE)
        for z, y, x in itertools.product((0, 1), repeat=3):
            step = (z * height + y) * width + x
            weight = weights[z][0] * weights[y][1] * weights[x][2]
            labels = self.layers[base + (layer_offset + step)]
            is_inside = (labels >= low.byte()) & (labels <= high.byte())
            image.addcmul_(weight, self.images[base + (image_offset + step)])
            target.addcmul_(weight, is_inside)
            offsets.addcmul_(weight, torch.sin(labels * phase))
            if (z, y, x) == (0, 0, 0):  # a click for the liver avoids its lesions
                clickable += (labels == low) | (high < 255)
        is_lesion = self.is_lesion[indices].view(-1, 1, 1, 1, 1)
        return Scenes(image, target, clickable * target, valid, is_lesion, is_centred), offsets

    def _sample_coordinates(self, indices: Tensor) -> tuple[Tensor, Tensor]:
        """Return the voxel coordinates of each crop's cells, and its centring flag."""
        count, spacing = len(indices), self.spacings[indices]
        axes = _sample_axes(count)
        points = self.points[indices] @ axes.transpose(1, 2)[:, None]
        low, high = points[:, 0].amin(1), points[:, 0].amax(1)
        voxel_size = spacing.amin(1, keepdim=True)
        extent = 1.08 * (high - low) + voxel_size
        longest = extent.amax(1, keepdim=True)
        relative_size = sample_relative_size(count)
        is_centred = sample_centring(relative_size)
        side = (longest / relative_size.view(-1, 1)).maximum(MIN_SIDE_VOXELS * voxel_size)
        exponent = (sample_flag(count, 0.5) * sample_uniform(count, 0, 1)).view(-1, 1)
        aspect = ((extent / longest) ** exponent).clamp(min=0.45)
        sides = side.clamp(max=MAX_SIDE_MM) * aspect * torch.exp(0.12 * torch.randn(count, 3))
        click = points[torch.arange(count), 1, torch.randint(POINT_COUNT, (count,))]
        weight = torch.rand(count, 1).maximum((relative_size > 1).view(-1, 1) * 0.8) ** 2
        centre = torch.lerp((low + high) / 2, click, weight.maximum(is_centred.view(-1, 1)))
        warp = fields.sample_field(count, 5, 3) * sample_uniform(count, 0, 1) ** 2 * 0.09
        middle = slice(SIZE // 2, SIZE // 2 + 1)
        grid = (fields.get_grid() + warp - warp[:, :, middle, middle, middle]).flatten(2)
        # Not a matrix product: GPUs round those to ten bits.
        local = torch.addcmul(centre[..., None], grid, sides[..., None] / 2)
        steps = axes / spacing[:, None]
        coordinates = sum(local[:, axis, None] * steps[:, axis, :, None] for axis in range(3))
        return torch.as_tensor(coordinates).view(count, 3, SIZE, SIZE, SIZE), is_centred
