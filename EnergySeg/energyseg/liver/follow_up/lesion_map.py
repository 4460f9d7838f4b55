"""The lesion masks of one time point, which the second look revises."""

from collections.abc import Collection
from dataclasses import dataclass, replace

import numpy as np
from scipy import ndimage

from energyseg.core.errors import InputError
from energyseg.core.volume import Array, Volume, expand_box, get_nonzero_box, join_boxes
from energyseg.image.morphology import find_label_boxes
from energyseg.image.resample import resample, resample_labels
from energyseg.image.transform import Transform
from energyseg.liver.assessment import measure_findings
from energyseg.liver.diagnosis.tree import classify
from energyseg.liver.findings import LESION_LABEL, LIVER_LABEL, Findings, Lesion
from energyseg.liver.follow_up.tracks import Revision
from energyseg.liver.lesions.detection import has_reportable_size
from energyseg.liver.morphometry import measure_diameter

# Contains the parenchyma around a lesion, and the search range for its position.
MARGIN_MM = 10.0


@dataclass(frozen=True)
class Outline:
    """A lesion on a crop of the study's grid."""

    coverage: Volume  # the fraction of each voxel
    diameter_mm: float

    @property
    def mask(self) -> Array:
        return self.coverage.array >= self.coverage.array.max() / 2

    @property
    def points_ras(self) -> Array:
        return self.coverage.grid.to_ras(np.argwhere(self.mask))


class LesionMap:
    """`outlines` and `revisions` are keyed by lesion number."""

    def __init__(self, findings: Findings, is_reviewed: bool) -> None:
        self.findings, self.is_reviewed = findings, is_reviewed
        self.grid = findings.study.vessel_score.grid
        self.revisions: dict[int, Revision] = {}
        self.confidences = {
            lesion.number: lesion.confidence
            for lesion in findings.lesions
            if lesion.confidence is not None
        }
        self._box = join_boxes(
            findings.structures.grid.get_enclosing_box(self.grid),
            get_nonzero_box(findings.structures.array),
        )
        cropped = findings.structures.crop(self._box)
        self._structures = cropped.with_array(cropped.array.astype(np.uint16))
        self._last_number = max((lesion.number for lesion in findings.lesions), default=0)
        self.outlines = {
            label - LIVER_LABEL: self._make_outline(self._structures.crop(box), label - LIVER_LABEL)
            for label, box in find_label_boxes(self._structures.array, LESION_LABEL).items()
        }

    @property
    def slice_mm(self) -> float:
        """The reference scan's spacing along the body axis."""
        grid = self.findings.structures.grid
        return float(grid.spacing[np.abs(grid.directions[:, 2]).argmax()])

    def resample_structures(self) -> Volume:
        return resample_labels(self._structures, self.grid)

    def add_region(
        self, coverage: Volume, to_source: Transform, to_self: Transform, numbers: Collection[int]
    ) -> bool:
        """Add a region of another time point to the lesions `numbers`, or without any as a lesion.

        Lesions that the region connects become one. Return whether anything was added.
        """
        grid = self._structures.grid
        corners = grid.to_indices(to_self.map_points(coverage.grid.get_corners()))
        limits = np.clip([corners.min(axis=0), corners.max(axis=0) + 2], 0, grid.shape).astype(int)
        if (limits[0] >= limits[1]).any():
            return False
        cropped = self._structures.crop(tuple(map(slice, *limits.tolist())))
        labels = cropped.array
        mask = (to_source.warp(coverage, cropped.grid).array >= 0.5) & (labels <= LIVER_LABEL)
        if self._covers_rejected_lesion(cropped.with_array(mask)):
            return False
        if numbers:
            neighbours = np.unique(labels[ndimage.maximum_filter(mask, 3)]) - LIVER_LABEL
            joined = sorted({*neighbours.tolist()} & {*numbers})
            if not joined:
                return False
            number = joined[0]
            self.revisions.setdefault(number, "extended")
            for other in joined[1:]:
                array = self._structures.array
                array[array == LIVER_LABEL + other] = LIVER_LABEL + number
                del self.outlines[other]
        elif mask.any() and has_reportable_size(cropped.with_array(mask)):
            number = self._last_number = self._last_number + 1
            self.revisions[number] = "added"
        else:
            return False
        labels[mask] = LIVER_LABEL + number
        self.outlines[number] = self._make_outline(self._structures, number)
        return True

    def measure_revisions(self) -> Findings:
        """Return the findings with the revised masks. Other lesions keep their measurements."""
        findings = self.findings
        if not self.revisions:
            return findings
        hu = resample(findings.study.scans[0], self._structures.grid)
        previous = {lesion.number: lesion for lesion in findings.lesions}
        measured = measure_findings(
            hu, self._structures, findings.study, findings.options, self.confidences, {}
        )
        lesions = tuple(
            _keep_signs(lesion, previous.get(lesion.number))
            if lesion.number in self.revisions
            else previous[lesion.number]
            for lesion in measured.lesions
        )
        liver = replace(
            findings.liver,
            tumour_ml=measured.liver.tumour_ml,
            segment_tumour_ml=measured.liver.segment_tumour_ml,
            segment_iv_tumour_ml=measured.liver.segment_iv_tumour_ml,
        )
        dtype = np.min_scalar_type(LIVER_LABEL + self._last_number)
        structures = findings.structures.with_array(findings.structures.array.astype(dtype))
        structures.array[self._box] = self._structures.array
        return replace(findings, structures=structures, liver=liver, lesions=lesions)

    def _covers_rejected_lesion(self, region: Volume) -> bool:
        """Return whether `region` reaches the inner half of a lesion that the reader rejected."""
        if not self.findings.rejected:
            return False
        points = region.grid.to_ras(np.argwhere(region.array))
        return any(
            (np.linalg.norm(points - lesion.centroid_ras, axis=1) < lesion.diameter_mm / 4).any()
            for lesion in self.findings.rejected
        )

    def _make_outline(self, structures: Volume, number: int) -> Outline:
        mask = structures.with_array(structures.array == LIVER_LABEL + number)
        mask = mask.crop(get_nonzero_box(mask.array))
        box = self.grid.get_enclosing_box(mask.grid)
        if any(side.start >= side.stop for side in box):
            raise InputError(
                f"Lesion {number} lies far outside the liver, so it cannot be followed. "
                "Remove it, or extend the liver mask to include it."
            )
        grid = self.grid.crop(expand_box(box, MARGIN_MM / self.grid.spacing, self.grid.shape))
        padded = self._structures.grid.crop(self._structures.grid.get_enclosing_box(grid))
        coverage = resample(resample_labels(mask, padded), grid, fill_value=0)
        return Outline(coverage, measure_diameter(mask))


def _keep_signs(revised: Lesion, original: Lesion | None) -> Lesion:
    """The signs of `original` can contain the reader's corrections."""
    if original is None or original.signs is None:
        return revised
    signs = replace(original.signs, diameter_mm=revised.diameter_mm)
    return replace(revised, signs=signs, diagnosis=classify(signs))
