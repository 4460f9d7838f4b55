"""The task that compares the findings of several time points."""

from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np

from energyseg import InputError, Volume
from energyseg.io import read_dicom_series
from energyseg.liver import follow_up
from energyseg.liver.findings import LIVER_LABEL, Findings
from energyseg.liver.follow_up import FollowUp
from energyseg.liver.report.details import ReportDetails
from EnergySegLib.worker.jobs import TaskContext
from EnergySegLib.worker.layers import crop_to_foreground
from LiverCADLib.worker.analysis import load_findings
from LiverCADLib.worker.payloads import EditedFindings


@dataclass(frozen=True)
class TimePoint:
    edited: EditedFindings
    scan_count: int  # of the task's images, which are in the order of the time points
    is_reviewed: bool
    dicom_files: list[str]


def compare(
    context: TaskContext,
    time_points: list[TimePoint],
    dates: list[str],
    ignore_identifiers: bool,
    previous: FollowUp | None,
    directory: str,
    details: ReportDetails,
) -> tuple[FollowUp, list[Volume | None]]:
    """Return the result with the corrections of `previous`, and what the second look added."""
    findings, images = [], iter(context.images)
    for time_point in time_points:
        scans = [next(images) for _ in range(time_point.scan_count)]
        edited = time_point.edited
        item = load_findings(TaskContext(scans, context.progress, {}), edited)
        rejected = (x for n, x in edited.previous.lesions.items() if n in edited.rejected_numbers)
        item = replace(item, rejected=tuple(rejected))
        with suppress(InputError):  # without readable headers, the anatomy alone decides
            item = replace(item, dicom_series=read_dicom_series(time_point.dicom_files))
        findings.append(item)
    result = follow_up.compare(
        *findings,
        dates=dates or None,
        reviewed=[n for n, time_point in enumerate(time_points, 1) if time_point.is_reviewed],
        ignore_identifiers=ignore_identifiers,
        progress=context.progress,
    )
    if previous:
        result = result.with_corrections_of(previous)
    if directory:
        follow_up.save(result, directory, details=details)
    return replace(result, findings=()), list(map(_find_additions, findings, result.findings))


def _find_additions(original: Findings, revised: Findings) -> Volume | None:
    if revised is original:
        return None
    mask = (revised.structures.array > LIVER_LABEL) & (original.structures.array <= LIVER_LABEL)
    return crop_to_foreground(original.structures.with_array(mask.view(np.uint8)))
