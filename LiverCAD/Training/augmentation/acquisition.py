"""Other contrast phases, liver attenuations and scanners."""

import torch

from Training.batch import Batch
from Training.fields import blur

UNENHANCED_HU = 45.0
UNENHANCED_FRACTION, ARTERIAL_FRACTION = 0.1, 0.17


def simulate_phase(batch: Batch) -> None:
    """Rescale iodine enhancement separately for parenchyma, each vein and other organs."""
    hu, uniform = batch.hu, batch.sample_uniform
    phase = uniform(0, 1)
    is_unenhanced, is_arterial = phase < UNENHANCED_FRACTION, phase > 1 - ARTERIAL_FRACTION

    def choose(*ranges: tuple[float, float] | torch.Tensor) -> torch.Tensor:
        unenhanced, arterial, portal = (uniform(*r) if isinstance(r, tuple) else r for r in ranges)
        return torch.where(is_unenhanced, unenhanced, torch.where(is_arterial, arterial, portal))

    gain = choose((0.1, 0.3), (0.2, 0.65), uniform(-0.35, 0.4).exp())
    vein_gain = gain * uniform(0.7, 1.3)
    hepatic_gain = choose((-0.45, -0.1), (-0.5, 0.25), vein_gain)
    portal_gain = choose(hepatic_gain, (-0.3, 1.5), vein_gain * uniform(0.85, 1.2))

    veins = (3 * batch.blur(batch.portal + batch.hepatic, 1.5)).clamp(max=1)
    near_portal = (5 * batch.blur(batch.portal, 2.0)).clamp(max=1)
    inside = torch.maximum(batch.liver, veins)
    contrast = batch.blur(hu, 0.7) - batch.liver_hu
    vessel_contrast = (contrast - 8 * (1 - veins)).clamp(min=0) * inside * (1 - batch.lesion)
    # Lesions stay visible without contrast, and half of them are hypervascular.
    arterial_sign = (uniform(-1, 1) > 0) * 2 - 1
    lesion_gain = choose((0.3, 0.6), arterial_sign * uniform(0.45, 1), gain)
    lesion_contrast = batch.blur(contrast, 1.2).clamp(-50, 0) * batch.blur(batch.lesion, 1.5)

    variation = batch.sample_noise(35)
    arterial_gain = (uniform(0.6, 1.3) + 0.3 * variation).clamp(0.3, 2)
    # Arterial enhancement is strong only where portal enhancement is: aorta, kidneys and spleen.
    organ_gain = torch.lerp(gain, arterial_gain, ((hu - 70) / 60).clamp(0, 1) * is_arterial)
    saturated = ((hu - batch.max_hu + 14) / 12).clamp(0, 1)
    hu += (torch.lerp(organ_gain, gain, inside) - 1) * (hu - UNENHANCED_HU).clamp(min=0)
    hu += (torch.lerp(hepatic_gain, portal_gain, near_portal) - gain) * vessel_contrast
    hu += (lesion_gain - gain) * lesion_contrast
    # Clipped voxels are brighter in truth, unless the parenchyma itself is clipped.
    is_clipping_high = batch.liver_hu < batch.max_hu - 25
    excess = choose((150, 250), (30, 200), (0, 110)) * (1 + 0.3 * variation)
    hu += saturated * is_clipping_high * excess * (1 - inside * choose((1, 1), (1, 1), (0.5, 1)))
    batch.liver_hu.add_((gain - 1) * (batch.liver_hu - UNENHANCED_HU).clamp(min=0))
    # A low gain also scaled the noise down.
    noise_std = uniform(3, 10) * (1 - gain.clamp(max=1) ** 2).sqrt()
    hu += (noise_std * batch.sample_noise(2.0) + uniform(0, 6) * variation) * (hu > -20)


def shift_liver_attenuation(batch: Batch) -> None:
    """Simulate steatosis, or a brighter liver."""
    liver_hu = batch.liver_hu
    shift = (liver_hu + 22 * torch.randn_like(liver_hu)).clamp(15, 200) - liver_hu
    # Fluid and necrosis do not shift, and blood contains no fat.
    uptake = (batch.hu / liver_hu.clamp(min=30)).clamp(0, 1)
    blood = (batch.portal + batch.hepatic).clamp(max=1) * (shift < 0)
    batch.hu.add_(shift * batch.liver * uptake * (1 - blood))
    liver_hu += shift * (liver_hu / 30).clamp(max=1)


def blur_slices(batch: Batch) -> None:
    sigma_mm = [batch.rng.uniform(0.5, 2.5), *[batch.rng.uniform(0, 1)] * 2]
    batch.hu.copy_(blur(batch.hu, sigma_mm / batch.spacing))


def apply_unsharp_mask(batch: Batch) -> None:
    """Undo some of the blur that stored pixel sizes and interpolation add."""
    batch.hu.add_(batch.sample_uniform(0.2, 1.0) * (batch.hu - batch.blur(batch.hu, 1.2)))


def add_noise(batch: Batch) -> None:
    noise_std = batch.sample_uniform(0, 1) ** 1.5 * 22 / float(batch.spacing[1])
    batch.hu.add_(noise_std * batch.sample_noise(batch.rng.uniform(1.5, 2.8)) * (batch.hu > -45))


def add_mottle(batch: Batch) -> None:
    """Add the coarse texture of a low-dose scan or, in the liver alone, of cirrhosis."""
    region = batch.hu > -45 if batch.rng.random() < 0.7 else batch.liver * (1 - batch.lesion)
    mottle = batch.sample_noise(batch.rng.uniform(3, 9))
    batch.hu.add_(batch.sample_uniform(4, 15) * mottle * region)
