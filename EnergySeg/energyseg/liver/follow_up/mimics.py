"""Findings that mimic a new tumour. RECIST 1.1 counts none that may have another cause."""

from energyseg.liver.diagnosis.enhancement import MIN_DIFFERENCE_HU
from energyseg.liver.diagnosis.features import HAEMORRHAGE_HU, MIN_ENHANCEMENT_HU
from energyseg.liver.diagnosis.signs import Signs
from energyseg.liver.findings import Lesion


def is_tumour_mimic(lesion: Lesion) -> bool:
    """Test whether a deposit or a change of perfusion explains the lesion's enhancement."""
    return _is_deposit(lesion) or _is_perfusion_change(lesion)


def _is_deposit(lesion: Lesion) -> bool:
    """Lipiodol, calcium and blood are hyperdense with or without contrast medium."""
    contrasts_hu = [row.core_hu - row.liver_hu for row in lesion.enhancement]
    if min(contrasts_hu, default=0) < MIN_DIFFERENCE_HU:
        return False
    for row in lesion.enhancement:
        if row.phase == "unenhanced":
            # An absolute threshold, because any tumour is denser than a fatty liver.
            return row.core_hu > HAEMORRHAGE_HU[0]
    is_constant = max(contrasts_hu) - min(contrasts_hu) < MIN_ENHANCEMENT_HU
    return bool((lesion.signs or Signs()).calcification) or (len(contrasts_hu) > 1 and is_constant)


def _is_perfusion_change(lesion: Lesion) -> bool:
    """An arterioportal shunt is hyperdense in the arterial phase, and isodense in all others."""
    signs = lesion.signs or Signs()
    if not signs.nonrim_aphe or signs.too_few_phases or signs.washout or signs.capsule:
        return False
    return all(
        abs(row.core_hu - row.liver_hu) < MIN_DIFFERENCE_HU
        for row in lesion.enhancement
        if row.phase != "arterial"
    )
