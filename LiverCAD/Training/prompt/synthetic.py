"""Synthetic scenes: a tumour, an organ or a tube among touching neighbours."""

import torch
from torch import Tensor

from Training.prompt import fields
from Training.prompt.crops import Scenes, sample_centring, sample_relative_size
from Training.prompt.fields import (
    SIZE,
    sample_contrast,
    sample_direction,
    sample_field,
    sample_flag,
    sample_log_uniform,
    sample_uniform,
)

ABSENT = 9.0  # added to a signed distance to remove the shape
NEIGHBOUR_COUNT = 5


def _to_occupancy(distance: Tensor, edge_cells: Tensor | float = 0.3) -> Tensor:
    return torch.sigmoid(distance * (-SIZE / 2 / edge_cells))


def _sample_ellipsoid(grid: Tensor, centre: Tensor, radii: Tensor) -> Tensor:
    """Return the approximate signed distance to a randomly rotated ellipsoid."""
    count = len(grid)
    matrix = fields.orthonormalize(torch.randn(count, 3, 3)) / radii.view(-1, 3, 1)
    local = torch.baddbmm(-matrix @ centre.view(-1, 3, 1), matrix, grid.flatten(2))
    norm = fields.compute_norm(local).view(count, 1, SIZE, SIZE, SIZE)
    return (norm - 1) * radii.amin(1, keepdim=True)


def _sample_radii(radius: Tensor, is_tube: Tensor) -> Tensor:
    count = len(radius)
    radii = radius * sample_log_uniform(count, 0.62, 1.25, 3)
    width = (radius * sample_log_uniform(count, 0.1, 0.4)).clamp(min=0.035)
    tube = width * sample_log_uniform(count, 0.8, 1.25, 3)
    tube[:, :1] = radius * sample_log_uniform(count, 1.0, 30.0)
    return torch.lerp(radii, tube, is_tube)


def _sample_texture(count: int, amplitude: float) -> Tensor:
    coarse, medium, fine = (
        sample_field(count, knots) * (sample_uniform(count, 0, 1) ** 3 * amplitude)
        for knots in (6, 14, 36)
    )
    return coarse + medium + fine


def _sample_background(count: int) -> Tensor:
    """Return compartments with septa between them, some with folds like the cortex."""
    scores = sample_field(count, 5, 5) + 0.25 * sample_field(count, 12, 5)
    weights = (scores * sample_log_uniform(count, 5, 25)).softmax(1)
    image = (weights * torch.randn(count, 5, 1, 1, 1).sinh()).sum(1, keepdim=True)
    septa = (2 - 2 * weights.amax(1, keepdim=True)) * sample_flag(count, 0.5)
    image = image * sample_uniform(count, 0, 1.2) + septa * sample_contrast(count, 0.5, 3)
    field = sample_field(count, 18)
    folds = torch.tanh(3 * field) + torch.exp(-12 * field**2) * sample_contrast(count, 0.1, 2)
    return image + folds * sample_flag(count, 0.45) * sample_log_uniform(count, 0.1, 0.7)


def _sample_shape(grid: Tensor, radius: Tensor, centre: Tensor, is_tube: Tensor) -> Tensor:
    """Return the signed distance to a lobed, indented or rough solid, or a branching tube."""
    count = len(grid)
    distance = _sample_ellipsoid(grid, centre, _sample_radii(radius, is_tube))
    half_sides = radius * sample_log_uniform(count, 0.4, 1.0, 3)
    cuboid = ((fields.get_grid() - centre).abs() - half_sides).amax(1, keepdim=True)
    distance = torch.lerp(distance, cuboid, sample_flag(count, 0.04) * (1 - is_tube))
    for _ in range(3):
        offset = sample_direction(count) * radius * sample_uniform(count, 0.3, 0.8) * (1 - is_tube)
        radii = _sample_radii(radius * sample_uniform(count, 0.3, 0.7), is_tube)
        lobe = _sample_ellipsoid(grid, centre + offset, radii)
        distance = distance.minimum(lobe + ABSENT * sample_flag(count, 0.6))
    direction = torch.nn.functional.normalize(centre + 0.01 * sample_direction(count), dim=1)
    offset = direction * radius * sample_uniform(count, 0.6, 1.1)
    concavity = _sample_ellipsoid(grid, centre + offset, _sample_radii(0.75 * radius, 0 * is_tube))
    distance = distance.maximum(-concavity - ABSENT * sample_flag(count, 0.8).maximum(is_tube))
    roughness = sample_field(count, 12) + 0.5 * sample_field(count, 26)
    amplitude = sample_uniform(count, 0, 1) ** 2 * 0.13 * radius.clamp(max=0.6) * (1 - is_tube)
    return distance + roughness * amplitude


def _sample_interior(distance: Tensor, radius: Tensor) -> tuple[Tensor, Tensor]:
    """Return the intensity of a core, spots, vessels and texture, and where the inclusions are."""
    count = len(distance)
    depth = radius * (sample_uniform(count, 0.08, 0.42) + 0.1 * sample_field(count, 9))
    core = _to_occupancy(distance + depth.clamp(min=0.03), sample_log_uniform(count, 0.4, 1.5))
    spots = torch.sigmoid(6 * (sample_field(count, 16) - sample_uniform(count, 0.4, 2.2)))
    vessel_distance = fields.compute_norm(sample_field(count, 10, 2))
    vessels = torch.sigmoid(25 * (sample_uniform(count, 0.08, 0.25) - vessel_distance))
    spots, vessels = spots * sample_flag(count, 0.3), vessels * sample_flag(count, 0.2)
    interior = _sample_texture(count, 0.4)
    for part in (core * sample_flag(count, 0.35), spots, vessels):
        interior.addcmul_(part, sample_contrast(count, 0.2, 1.5))
    return interior, spots.maximum(vessels)


def sample_scenes(backgrounds: Tensor, real_shapes: Tensor, real_centring: Tensor) -> Scenes:
    """Paint a scene over each real background or a synthetic one; some reuse a real shape."""
    count = len(backgrounds)
    radius = sample_relative_size(count).clamp(min=0.11)
    is_centred, is_tube = sample_centring(radius), sample_flag(count, 0.13)
    offset = torch.lerp(radius.clamp(max=0.45), radius, is_centred) * (1 - is_tube)
    centre = sample_direction(count) * offset * sample_uniform(count, 0, 0.55)
    warp = sample_field(count, 4, 3) * sample_uniform(count, 0, 0.3) * radius.clamp(0.15, 0.7)
    warp += sample_field(count, 9, 3) * (sample_uniform(count, 0, 1) ** 2 * 0.06)
    warp += sample_field(count, 5, 3) * (is_tube * sample_uniform(count, 0, 0.25))
    middle = slice(SIZE // 2, SIZE // 2 + 1)
    grid = fields.get_grid() + warp - warp[:, :, middle, middle, middle]

    is_real_shape = sample_flag(count, 0.2)
    real_distance = 0.05 * (1 - 2 * real_shapes) + 0.12 * (1 - 2 * fields.blur(real_shapes, 2.5))
    distance = torch.lerp(
        _sample_shape(grid, radius, centre, is_tube), real_distance, is_real_shape
    )
    is_centred = torch.lerp(is_centred, real_centring, is_real_shape)
    target = _to_occupancy(distance)

    is_real_background = sample_flag(count, 0.55)
    image = torch.lerp(_sample_background(count), backgrounds, is_real_background)
    mean = fields.compute_mean(image, target)
    std = fields.compute_mean((image - mean) ** 2, target).sqrt().clamp(0.35, 1.0)
    contrast = sample_contrast(count, 1.2, 7) * std
    intensity = mean + contrast
    gap_intensity = mean - contrast * sample_uniform(count, -0.3, 0.7)
    fine_detail = (image - fields.blur(image, 1.0)).roll(7, 3).clamp(-1, 1) * is_real_background
    gap_field = sample_field(count, 5)
    neighbour_probability = sample_uniform(count, -0.2, 1.1)
    for _ in range(NEIGHBOUR_COUNT):
        size = (radius * sample_log_uniform(count, 0.3, 1.8)).clamp(0.07, 1.2)
        is_neighbour_tube = sample_flag(count, 0.3)
        separation = radius * (1 - 0.7 * is_tube) + size * (1 - 0.7 * is_neighbour_tube)
        position = centre + sample_direction(count) * separation * sample_uniform(count, 0.7, 1.3)
        neighbour = _sample_ellipsoid(grid, position, _sample_radii(size, is_neighbour_tube))
        neighbour += ABSENT * (sample_uniform(count, 0, 1) > neighbour_probability)
        gap = _to_occupancy(neighbour - sample_uniform(count, -0.03, 0.05))
        value = intensity + contrast * sample_contrast(count, 0.08, 2) + fine_detail
        image = torch.lerp(torch.lerp(image, gap_intensity, gap), value, _to_occupancy(neighbour))

    # Outside the target: a partial fat plane, a wall such as the myocardium, or oedema.
    gap = _to_occupancy(distance - sample_uniform(count, 0.015, 0.06)) * sample_flag(count, 0.5)
    gap *= torch.sigmoid(3 * (gap_field + sample_uniform(count, -0.3, 2)))
    image = torch.lerp(image, gap_intensity, gap)
    thickness = radius * sample_uniform(count, 0.1, 0.4) * (1 + 0.3 * gap_field)
    wall = _to_occupancy(distance - thickness, sample_log_uniform(count, 0.3, 2.0))
    wall *= sample_flag(count, 0.15) * (1 - is_real_shape)
    image = torch.lerp(image, mean + contrast * sample_uniform(count, -0.6, 0.35), wall)

    interior, inclusions = _sample_interior(distance, radius)
    translucency = sample_flag(count, 0.3) * sample_uniform(count, 0, 0.8)
    value = intensity + contrast * interior + torch.lerp(fine_detail, image - mean, translucency)
    edge_cells = sample_log_uniform(count, 0.2, 1.3) * (1 - 0.5 * is_tube)
    image = torch.lerp(image, value, _to_occupancy(distance, edge_cells))

    # A head or a limb ends in a uniform exterior.
    body_radius = radius.clamp(min=0.35) * sample_log_uniform(count, 1.8, 4)
    body_radii = body_radius * sample_uniform(count, 0.8, 1.2, 3)
    shift = sample_direction(count) * (body_radius - radius) * sample_uniform(count, 0.3, 0.9)
    exterior = _to_occupancy(-_sample_ellipsoid(grid, centre + shift, body_radii))
    exterior *= (1 - target) * sample_flag(count, 0.2)
    image = image + _sample_texture(count, 0.25)
    noise = torch.lerp(torch.randn_like(image), sample_field(count, 48), sample_flag(count, 0.5))
    image = image + noise * (contrast.abs() * sample_log_uniform(count, 0.02, 0.4))
    image = torch.lerp(image, mean.minimum(intensity) - sample_uniform(count, 0.7, 4), exterior)
    # Test objects have two intensities, and white noise or none.
    is_binary = sample_flag(count, 0.04).maximum(is_tube * sample_flag(count, 0.15))
    white_noise = sample_flag(count, 0.8) * sample_log_uniform(count, 0.02, 0.7)
    image = torch.lerp(image, 3 * (target + white_noise * torch.randn_like(image)), is_binary)
    is_lesion = (1 - is_tube) * (1 - is_real_shape) * (radius < 1.3) * sample_flag(count, 0.4)
    clickable = target * (1 - inclusions)
    return Scenes(image, target, clickable, torch.ones_like(image), is_lesion, is_centred)
