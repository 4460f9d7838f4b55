"""Other contrasts, resolutions and fields of view for a batch of scenes."""

import torch
from torch import Tensor

from Training.prompt import fields
from Training.prompt.crops import Scenes
from Training.prompt.fields import (
    SIZE,
    sample_contrast,
    sample_field,
    sample_flag,
    sample_log_uniform,
    sample_uniform,
)


def normalize_intensity(scenes: Scenes) -> Tensor:
    """Return the image in median absolute differences from the target's mean."""
    difference = scenes.image - fields.compute_mean(scenes.image, scenes.target)
    samples = difference[:, 0, 2::5, 2::5, 2::5].flatten(1).abs()
    scale = samples.sort(1).values[:, samples.shape[1] * 2 // 5] + 0.03 * samples.mean(1) + 1e-6
    return difference / scale.view(-1, 1, 1, 1, 1)


def remap_intensity(image: Tensor, label_offsets: Tensor) -> Tensor:
    """Compress a normalised image, and give some samples the tissue order of another modality."""
    count = len(image)
    compression = sample_log_uniform(count, 0.03, 1.5)
    image = torch.asinh(image * compression) / compression
    # Inverting the scale far from the target's intensity makes fat bright, or bone dark.
    knee = sample_contrast(count, 0.5, 3)
    excess = torch.relu((image - knee) * knee.sign()) * knee.sign()
    image = image - excess * (sample_flag(count, 0.3) * sample_uniform(count, 0.5, 3))
    image = image + label_offsets * (sample_flag(count, 0.35) * sample_uniform(count, 0, 1.3))
    noise = torch.lerp(torch.randn_like(image), sample_field(count, 48), sample_flag(count, 0.5))
    return image + noise * (sample_flag(count, 0.5) * sample_log_uniform(count, 0.02, 0.4))


def _sample_slice_matrices(target: Tensor) -> Tensor:
    """Return matrices that average cells into thick slices and interpolate back."""
    count = len(target)
    extent = (target.amax((3, 4), keepdim=True) > 0.5).sum(2, keepdim=True)
    thickness = sample_log_uniform(count, 1.3, 6).minimum(extent / 4) * sample_flag(count, 0.3)
    thickness = thickness.view(-1, 1, 1)
    step = thickness.clamp(min=1)
    cells = torch.arange(SIZE, dtype=torch.float32)
    centres = (cells[:, None] - torch.rand(count, 1, 1) * (thickness > 1)) * step
    distance = (centres - cells).abs()
    averaging = torch.nn.functional.normalize(((step + 1) / 2 - distance).clamp(0, 1), 1, dim=2)
    interpolation = torch.relu(1 - distance / step) * (averaging.sum(2, keepdim=True) > 0)
    return torch.nn.functional.normalize(interpolation, 1, dim=1).transpose(1, 2) @ averaging


def degrade_scenes(scenes: Scenes) -> Scenes:
    """Apply blur, thick slices, a bias field, inversion and the scan's borders."""
    image, target, clickable, valid = scenes[:4]
    count = len(image)
    weight = sample_flag(count, 0.5) * sample_uniform(count, 0, 1)
    blurred = fields.blur(image, 0.9) / fields.blur(torch.ones_like(image[:1]), 0.9)
    image = torch.lerp(image, blurred, weight)
    matrices = _sample_slice_matrices(target)[:, None]
    image, target = ((matrices @ x.flatten(3)).view_as(x) for x in (image, target))
    image = image + sample_field(count, 3) * (sample_uniform(count, 0, 1) ** 3 * 0.5)
    image = image * (1 - 2 * sample_flag(count, 0.25))
    grid = fields.get_grid()
    for coordinate, probability in (
        (grid[:, :1], 0.12),
        (-grid[:, :1], 0.12),
        (grid[:, 1:2], 0.05),
    ):
        limit = sample_uniform(count, 0.06, 0.9) + sample_flag(count, 1 - probability)
        valid = valid * (coordinate < limit)
    is_lesion = scenes.is_lesion * sample_flag(count, 0.55)
    return Scenes(image, target * valid, clickable * valid, valid, is_lesion, scenes.is_centred)
