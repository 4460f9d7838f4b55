"""Simulated clicks, scribbles, diameters and corrections.

Strokes are drawn on planes (sample, 1, 1, y, x) across axis 0 of the crop.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional

from Training.prompt import fields
from Training.prompt.crops import Scenes
from Training.prompt.fields import (
    SIZE,
    compute_norm,
    sample_flag,
    sample_log_uniform,
    sample_uniform,
)

CELL = 2 / SIZE


class Batch(NamedTuple):
    image: Tensor
    prompts: Tensor  # channel 0 is foreground, channel 1 background
    valid: Tensor
    is_lesion: Tensor
    target: Tensor


def _compute_depth(mask: Tensor) -> Tensor:
    """Return a score that grows with the distance from the surface, at any thickness."""
    return mask * (fields.blur(mask, 1.0) + fields.blur(mask, 2.5) + fields.blur(mask, 6.0))


def _find_maximum(score: Tensor) -> Tensor:
    """Return the crop coordinates (sample, 3, 1, 1, 1) of each sample's highest score."""
    return fields.get_grid().flatten(2)[0].T[score.flatten(1).argmax(1)].view(-1, 3, 1, 1, 1)


def _get_plane_index(point: Tensor) -> Tensor:
    return ((point[:, :1] + 1) / CELL).long().expand(-1, 1, 1, SIZE, SIZE)


def _get_plane_grid() -> Tensor:
    return fields.get_grid()[:, 1:, :1]


def _blur_plane(plane: Tensor, sigma_cells: float) -> Tensor:
    matrix = fields.make_blur_matrix(sigma_cells)
    return matrix @ plane @ matrix.T


def _sample_plane_direction(count: int) -> Tensor:
    return functional.normalize(torch.randn(count, 2, 1, 1, 1), dim=1)


def _sample_brush_radius(count: int) -> Tensor:
    return CELL * torch.lerp(
        sample_uniform(count, 0.5, 0.8), sample_uniform(count, 0.8, 2.5), sample_flag(count, 0.3)
    )


def _draw_curve(centre: Tensor, direction: Tensor, half_length: Tensor, bend: Tensor) -> Tensor:
    offset = _get_plane_grid() - centre
    along = (offset * direction).sum(1, keepdim=True)
    across = offset[:, :1] * direction[:, 1:] - offset[:, 1:] * direction[:, :1]
    across = across + bend * along**2 / (half_length + CELL)
    distance = torch.hypot(torch.relu(along.abs() - half_length), across)
    return (distance < _sample_brush_radius(len(centre))).float()


def _find_farthest(inside: Tensor, origin: Tensor) -> Tensor:
    score = inside * (compute_norm(_get_plane_grid() - origin) + 0.1)
    return _find_maximum(score)[:, 1:]


def _draw_foreground(inside: Tensor, click: Tensor, is_lesion: Tensor) -> Tensor:
    """Return a scribble through the click or along the longest diameter; a lesion's is whole."""
    count = len(inside)
    start = _find_farthest(inside, click)
    end = _find_farthest(inside, start)
    half_length = compute_norm(end - start) / 2
    jitter = torch.randn(count, 2, 1, 1, 1) * 0.05 * half_length
    direction = functional.normalize(end - start + 2 * jitter + 1e-4, dim=1)
    centre = (start + end) / 2 + jitter
    length_factor = sample_uniform(count, 0.85, 1.08)
    diameter = _draw_curve(centre, direction, half_length * length_factor, 0 * half_length)
    is_free = sample_flag(count, 0.5)
    scribble = _draw_curve(
        torch.lerp(centre, click, is_free.maximum(sample_flag(count, 0.5))),
        torch.lerp(direction, _sample_plane_direction(count), is_free),
        half_length * sample_uniform(count, 0.3, 1.7),
        sample_uniform(count, -0.4, 0.4) * sample_flag(count, 0.5),
    )
    margin = torch.lerp(_blur_plane(inside, 1.0), _blur_plane(inside, 2.5), sample_flag(count, 0.5))
    threshold = sample_uniform(count, 0.3, 0.97) * margin.amax((3, 4), keepdim=True)
    return torch.lerp(scribble * inside * (margin > threshold), diameter, is_lesion)


def _draw_background(inside: Tensor, click: Tensor) -> Tensor:
    """Return a wavy arc, or a whole loop, at a random distance from the structure."""
    count = len(inside)
    proximity = torch.lerp(
        _blur_plane(inside, 2.5), _blur_plane(inside, 6.0), sample_flag(count, 0.65)
    )
    proximity = proximity / (proximity.amax((3, 4), keepdim=True) + 1e-9)
    waves = _blur_plane(torch.randn_like(inside), 4.0) * sample_uniform(count, 2, 12)
    region = (proximity > sample_log_uniform(count, 0.002, 0.3) * waves.exp()).float()
    # The other shape of arc ignores the outline: a circle around the structure.
    centre = fields.compute_mean(_get_plane_grid(), inside)
    distance = compute_norm(_get_plane_grid() - centre)
    radius = (distance * inside).amax((3, 4), keepdim=True) * sample_uniform(count, 0.9, 1.8)
    circle = (distance < (radius + 2 * CELL) * (1 + 0.1 * waves)).float()
    region = torch.lerp(region, circle, sample_flag(count, 0.3))
    loop = functional.max_pool2d(region[:, 0], 3, 1, 1)[:, None] - region
    loop = torch.lerp(loop, (_blur_plane(loop, 1.0) > 0.15).float(), sample_flag(count, 0.25))
    direction = functional.normalize(_get_plane_grid() - click, dim=1)
    cosine = (direction * _sample_plane_direction(count)).sum(1, keepdim=True)
    arc = loop * (cosine > sample_uniform(count, -1.5, 1.2).clamp(max=math.cos(0.5)))
    return arc * (_blur_plane(inside, 1.0) < 0.15)


def _draw_strokes(inside: Tensor, point: Tensor, is_lesion: Tensor, flags: Tensor) -> Tensor:
    """Return strokes on the plane through `point`; `flags` switch each prompt channel on."""
    index = _get_plane_index(point)
    plane, click = inside.gather(2, index), point[:, 1:]
    strokes = torch.cat(
        [_draw_foreground(plane, click, is_lesion), _draw_background(plane, click)], 1
    )
    # Voxels that are larger than the crop's cells leave gaps in a stroke.
    density = sample_uniform(len(inside), 0.25, 3)
    strokes = strokes * flags * (torch.rand_like(strokes) < density)
    return _embed_plane(strokes, point)


def _embed_plane(plane: Tensor, point: Tensor) -> Tensor:
    return plane * ((fields.get_axis().view(-1, 1, 1) - point[:, :1]).abs() < CELL / 2)


def _draw_click(point: Tensor, region: Tensor) -> Tensor:
    """Return a click at `point`, or a brush mark or short stroke clipped to the 3D `region`."""
    count, centre = len(point), point[:, 1:]
    half_length = sample_flag(count, 0.6) * sample_uniform(count, 0, 0.35)
    bend = sample_uniform(count, -0.4, 0.4)
    stroke = _draw_curve(centre, _sample_plane_direction(count), half_length, bend)
    stroke = stroke * region.gather(2, _get_plane_index(point)) * sample_flag(count, 0.25)
    click = (compute_norm(_get_plane_grid() - centre) < CELL / 2).float()
    return _embed_plane(stroke.maximum(click), point)


def make_batch(scenes: Scenes) -> Batch:
    """Add the first prompts to `scenes`, and convert some to extruded 2D images."""
    image, target, clickable, valid, is_lesion, is_centred = scenes
    count = len(image)
    inside = (target > 0.5 * target.amax((2, 3, 4), keepdim=True)).float()
    depth = _compute_depth(inside)
    depth = depth / (depth.amax((2, 3, 4), keepdim=True) + 1e-9)
    is_deep = depth > sample_uniform(count, 0.55, 0.97)
    centring = torch.exp(-30 * is_centred * compute_norm(fields.get_grid()))
    preference = (is_deep + 0.003 * depth**4) * (clickable + 0.01) * centring
    point = _find_maximum(preference * (1 + torch.rand_like(depth)))

    is_2d = sample_flag(count, 0.05) > 0
    index = _get_plane_index(point)
    image, target, valid, inside = (
        torch.where(is_2d, x.gather(2, index), x) for x in (image, target, valid, inside)
    )
    has_stroke = sample_flag(count, 0.47)
    has_arc = (sample_uniform(count, 0, 1) < 0.05 + 0.65 * has_stroke) * (1 - is_lesion)
    prompts = _draw_strokes(inside, point, is_lesion, torch.cat([has_stroke, has_arc], 1))
    has_diameter = has_stroke * is_lesion * prompts.amax((1, 2, 3, 4), keepdim=True)
    prompts[:, :1] += _draw_click(point, inside * (1 - is_lesion)) * (1 - has_diameter)
    has_three_planes = has_stroke * (1 - is_lesion) * ~is_2d * sample_flag(count, 0.2)
    flags = torch.cat([has_three_planes, has_three_planes * has_arc], 1)
    for shift, axis in ((-1, 2), (1, 4)):
        permuted = inside.movedim(axis, 6 - axis)
        strokes = _draw_strokes(permuted, point.roll(shift, 1), is_lesion, flags)
        prompts += strokes.movedim(6 - axis, axis)
    # Seeds may also be whole regions, such as a thresholded core or another structure.
    blobs = fields.sample_field(count, 7) > sample_uniform(count, 0, 2)
    regions = torch.cat([depth > 0.8, (fields.blur(inside, 1.0) < 0.05) & blobs], 1)
    prompts += regions * (sample_flag(count, 0.02, 2) * (1 - is_lesion) * ~is_2d)
    return Batch(image, prompts.clamp(max=1) * valid, valid, is_lesion, target)


def add_corrections(batch: Batch, logits: Tensor) -> Batch:
    """Add a prompt at the deepest error of `logits`, and for some samples two more elsewhere."""
    count = len(logits)
    missed = ((batch.target > 0.55) & (logits < 0)).float()
    extra = ((batch.target < 0.45) & (logits > 0)).float() * batch.valid
    depth = _compute_depth(missed) + _compute_depth(extra)
    prompts = batch.prompts.clone()
    for probability in (1.0, 0.45, 0.25):
        point = _find_maximum(depth * (1 + 0.15 * fields.sample_field(count, 10)))
        distance = compute_norm(fields.get_grid() - point)
        errors = torch.cat([missed, extra], 1)
        channels = (errors * (distance < CELL / 2)).amax((2, 3, 4), keepdim=True)
        click = _draw_click(point, (errors * channels).sum(1, keepdim=True))
        prompts += click * (channels * sample_flag(count, probability))
        depth = depth * (distance / 0.5).clamp(max=1)
    return batch._replace(prompts=prompts.clamp(max=1), is_lesion=0 * batch.is_lesion)
