"""Real lesions at other contrasts and positions, and synthetic ones of the rare kinds."""

import torch
from torch import Tensor

from Training.batch import Batch
from Training.fields import sample_log_uniform

# The probability of each kind, and of a single large mass within that kind.
KINDS = {
    "dark": (0.24, 0.15),
    "faint": (0.14, 0.3),
    "cyst": (0.07, 0.15),
    "rim": (0.08, 0.2),
    "target": (0.08, 0.2),
    "bright": (0.13, 0.15),
    "mosaic": (0.18, 0.7),
    "infiltrative": (0.08, 1.0),
}
# A smaller bright spot is indistinguishable from a vessel, and a smaller faint one from noise.
MIN_RADIUS_MM = {"bright": 6.0, "mosaic": 8.0, "target": 6.0, "faint": 9.0}
MIN_TRANSPLANT_CONTRAST_HU = 10.0


def vary_lesion_contrast(batch: Batch) -> None:
    """Make real lesions fainter, darker, or bright instead of dark."""
    is_inverted = batch.sample_uniform(0, 1) < 0.35
    gain = torch.where(is_inverted, batch.sample_uniform(-1, -0.4), batch.sample_uniform(0.4, 1.3))
    contrast = batch.blur(batch.hu - batch.liver_hu, 1.5).clamp(max=0)
    region = batch.blur(torch.maximum(batch.lesion, batch.uncertain), 1.0)
    batch.hu.add_((gain - 1) * contrast * region * batch.liver)


def transplant_lesions(batch: Batch) -> None:
    """Copy each patch's lesions, mirrored, into the next patch's liver."""
    interior = (batch.liver > 0.9).float()
    contrast = batch.blur((batch.hu - batch.liver_hu) * interior, 1.0)
    contrast /= batch.blur(interior, 1.0) + 1e-3
    mean_contrast = _average(contrast.abs(), batch.lesion)
    lesion = batch.lesion * (mean_contrast > MIN_TRANSPLANT_CONTRAST_HU)
    halo = (5 * batch.blur(lesion, 2.5)).clamp(max=1) * batch.liver
    axes = [axis for axis in (2, 3, 4) if batch.rng.random() < 0.5] or [2]
    donor = torch.stack([contrast * halo, lesion, batch.uncertain * halo]).roll(1, 1).flip(axes)
    contrast, lesion, uncertain = donor * batch.liver * (1 - batch.lesion)
    # Vessels are removed from the lesion; the noise stays.
    batch.hu.lerp_(batch.liver_hu + (batch.hu - batch.liver_hu).clamp(-16, 16), lesion)
    batch.hu.add_(batch.sample_uniform(0.7, 1.3) * contrast)
    batch.uncertain.add_(uncertain).clamp_(max=1)
    _label_lesion(batch, lesion)


def add_synthetic_lesions(batch: Batch) -> None:
    rng = batch.rng
    kind = str(rng.choice(list(KINDS), p=[probability for probability, _ in KINDS.values()]))
    if rng.random() < KINDS[kind][1]:
        radius_mm, count = rng.uniform(20, 60), 1
    else:
        radius_mm = sample_log_uniform(rng, MIN_RADIUS_MM.get(kind, 3.5), 19)
        count = int(sample_log_uniform(rng, 1, 7))
    roughness = {"cyst": 0.03, "infiltrative": 0.22}.get(kind, rng.uniform(0.03, 0.15))
    depth = batch.sample_blobs((batch.liver > 0.9).float(), radius_mm, roughness, count)
    edge_mm = {"cyst": 0.5, "infiltrative": 3.0}.get(kind, rng.uniform(0.5, min(2, radius_mm / 4)))

    # An exophytic tumour displaces the neighbouring organs.
    is_exophytic = _average(batch.liver, (depth > 0).float()) > 0.6
    is_exophytic &= radius_mm > 6 and kind != "infiltrative" and rng.random() < 0.35
    allowed = torch.maximum(batch.liver, is_exophytic.float())
    hu = sample_lesion_hu(batch, depth, radius_mm, kind)
    if kind in ("faint", "infiltrative") or radius_mm < 10:
        # The scan's own texture, so that a change of noise does not reveal the lesion.
        texture = (batch.hu - batch.liver_hu).clamp(-22, 22) * batch.liver
        hu = batch.blur(hu, 1.3) + texture
    batch.hu.lerp_(hu, torch.sigmoid(depth / edge_mm) * allowed)
    lesion = (depth / 1.5 + 0.5).clamp(0, 1) * allowed
    batch.uncertain.mul_(1 - lesion)
    _label_lesion(batch, lesion)


def add_lipiodol(batch: Batch) -> None:
    """Add patchy or complete deposits of lipiodol or calcium to the lesions."""
    deposits = batch.sample_noise(batch.rng.uniform(4, 16)) + batch.sample_uniform(-1, 2)
    deposits = batch.blur((2 * deposits).clamp(0, 1) * batch.lesion, 0.8)
    batch.hu.add_(batch.sample_uniform(100, 450) * deposits)


def sample_lesion_hu(batch: Batch, depth: Tensor, radius_mm: float, kind: str) -> Tensor:
    """Return the attenuation of a lesion of `kind`, given the depth in mm below its surface."""
    uniform, liver_hu = batch.sample_uniform, batch.liver_hu
    noise = uniform(3, 10) * batch.sample_noise(batch.rng.uniform(1.6, 2.8))
    if kind == "cyst":
        return torch.minimum(uniform(0, 20), liver_hu - 20) + noise
    necrosis = -(liver_hu - 15).clamp(25, 90)
    min_contrast = 14 if radius_mm > 6 else 20
    dark = -min_contrast * (-necrosis / min_contrast) ** uniform(0, 1)
    patches = batch.sample_noise(max(3.5, radius_mm * batch.rng.uniform(0.15, 0.5)))
    if kind == "rim":
        rim = torch.sigmoid(uniform(1.5, 2 + 0.2 * radius_mm) - depth + patches)
        contrast = torch.lerp(dark, uniform(5, 55), rim)
    elif kind == "target":
        # The viable rim of a metastasis is nearly as dense as liver, and is labelled with it.
        rim = torch.sigmoid(radius_mm * uniform(0.2, 0.45) - depth + patches)
        contrast = torch.lerp(dark.clamp(max=-25), uniform(-14, 0) + 3 * patches, rim)
    elif kind == "faint":
        contrast = uniform(-20, -8) * (1 + uniform(0, 0.4) * patches)
    elif kind == "infiltrative":
        nodules = batch.sample_noise(batch.rng.uniform(5, 10))
        contrast = uniform(-28, -8) + uniform(4, 12) * nodules + uniform(0, 7) * patches
    else:
        if kind == "mosaic":
            contrast = uniform(-28, 35) + uniform(6, 20) * patches
            contrast += uniform(3, 10) * batch.sample_noise(batch.rng.uniform(3, 7))
            arteries = (batch.sample_noise(5) - 1.6).clamp(0, 1)
            contrast += uniform(-60, 120).clamp(min=0) * arteries
            contrast -= uniform(-15, 25) * torch.exp(-(((depth - 1) / 2) ** 2))
        else:
            mean = dark if kind == "dark" else uniform(16, 80)
            contrast = mean * (1 + uniform(0, 0.35) * patches)
        if radius_mm > 10 and batch.rng.random() < 0.5:
            core = torch.sigmoid(6 * (depth / radius_mm + 0.2 * patches - uniform(0.3, 0.8)))
            contrast = torch.lerp(contrast, necrosis, core)
    return liver_hu + torch.maximum(contrast, (5 - liver_hu).clamp(max=-25)) + noise


def _label_lesion(batch: Batch, lesion: Tensor) -> None:
    torch.maximum(batch.lesion, lesion, out=batch.lesion)
    torch.maximum(batch.liver, lesion, out=batch.liver)
    batch.erase_veins(lesion)
    batch.hard_negative.mul_(1 - lesion)


def _average(image: Tensor, weights: Tensor) -> Tensor:
    return (image * weights).sum((1, 2, 3), True) / (weights.sum((1, 2, 3), True) + 1)
