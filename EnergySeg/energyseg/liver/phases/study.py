"""The phases, vessels and segments of a set of registered scans."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from energyseg.core.errors import CodedWarning
from energyseg.core.volume import Array, Volume
from energyseg.image.parallel import run_in_parallel
from energyseg.image.resample import resample_labels
from energyseg.liver.anatomy.branches import extract_vein_branches
from energyseg.liver.anatomy.veins import HEPATIC, segment_veins
from energyseg.liver.couinaud import find_segments
from energyseg.liver.findings import Phase, Study, VeinBranch
from energyseg.liver.models.networks import LiverNetworks
from energyseg.liver.organ.roi import get_vein_logits
from energyseg.liver.phases.acquisitions import Acquisition
from energyseg.liver.phases.recognition import disambiguate_phases, recognise_phase

# By vein contrast and accuracy of lesion size; arterial perfusion changes enlarge a lesion.
PHASE_PREFERENCE = ("portal", "delayed", "arterial", "unenhanced")


def build_study(
    acquisitions: list[Acquisition],
    find_lesions: Callable[[], Array],
    segments: Volume | None,
    warnings: list[CodedWarning],
    networks: LiverNetworks | None,
) -> Study:
    """`find_lesions` returns a mask on the detail grid. `segments` replaces the estimate."""
    recognise_phases = partial(_recognise_phases, acquisitions, find_lesions)
    segment_anatomy = partial(_segment_anatomy, acquisitions[0], segments, networks)
    if len(acquisitions) == 1:  # then the choice of scan does not depend on the phases
        anatomy, phases = run_in_parallel(lambda: segment_anatomy(*acquisitions), recognise_phases)
    else:
        phases = recognise_phases()
        anatomy = segment_anatomy(acquisitions[rank_phases(phases)[0]])
    vessel_score, couinaud, veins, branches = anatomy
    scans = tuple(scan.hu for scan in acquisitions)
    transforms = {scan.index: scan.alignment.transform for scan in acquisitions if scan.alignment}
    return Study(
        phases, scans, vessel_score, couinaud, veins, branches, tuple(warnings), transforms
    )


def _recognise_phases(
    acquisitions: list[Acquisition], find_lesions: Callable[[], Array]
) -> tuple[Phase, ...]:
    liver, lesions = acquisitions[0].liver, find_lesions()
    recognised = run_in_parallel(
        *(partial(recognise_phase, scan.hu, liver, lesions) for scan in acquisitions)
    )
    return tuple(
        replace(
            phase,
            name=scan.stated_phase or phase.name,
            alignment=None if scan.alignment is None else scan.alignment.quality,
        )
        for phase, scan in zip(disambiguate_phases(recognised), acquisitions, strict=True)
    )


def _segment_anatomy(
    reference: Acquisition,
    segments: Volume | None,
    networks: LiverNetworks | None,
    preferred: Acquisition,
) -> tuple[Volume, Volume, Volume, tuple[VeinBranch, ...]]:
    """Return the vessel score, the segments, the veins and their branches."""
    liver, roi = reference.liver, preferred.roi
    vessel_score, veins = roi.veins or segment_veins(get_vein_logits(roi, preferred.liver))
    if segments is None:
        # A scan that covers only part of the liver would mislead the segment network.
        scan = preferred if np.isfinite(preferred.hu.array[liver]).all() else reference
        segments = find_segments(scan.roi.hu, liver, veins.array == HEPATIC, networks)
    branches = extract_vein_branches(veins, resample_labels(segments, veins.grid).array * liver)
    return vessel_score, segments, veins, branches


def rank_phases(phases: Sequence[Phase]) -> list[int]:
    """Return the indices of `phases` in the order of `PHASE_PREFERENCE`."""
    return sorted(range(len(phases)), key=lambda index: PHASE_PREFERENCE.index(phases[index].name))
