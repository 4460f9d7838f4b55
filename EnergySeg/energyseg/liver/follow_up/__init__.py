"""Follow-up of one patient's liver lesions over time. Importing this loads no solver."""

from collections.abc import Collection, Sequence
from typing import Any

from energyseg import liver
from energyseg.core.errors import InputError
from energyseg.core.progress import Progress, ProgressCallback
from energyseg.core.volume import Volume
from energyseg.liver.findings import Findings
from energyseg.liver.follow_up.outputs import save
from energyseg.liver.follow_up.response import Assessment
from energyseg.liver.follow_up.result import FollowUp
from energyseg.liver.follow_up.time_points import (
    Dates,
    check_identifiers,
    check_time_count,
    get_series,
    label_errors,
    label_progress,
    parse_days,
)
from energyseg.liver.follow_up.tracks import Track

__all__ = ["Assessment", "FollowUp", "Track", "compare", "save"]

# The time to compare two time points, relative to that of analysing one.
RELATIVE_COMPARISON_TIME = 0.3

TimePoint = Volume | Sequence[Volume] | Findings


def compare(
    *time_points: TimePoint,
    dates: Dates | None = None,
    reviewed: Collection[int] = (),
    ignore_identifiers: bool = False,
    progress: ProgressCallback | None = None,
    **options: Any,
) -> FollowUp:
    """Match one patient's lesions between scans, and assess the response of the liver.

    Parameters
    ----------
    *time_points : Volume, sequence of Volume, or Findings
        Two or more, oldest first. Each is a CT, its phases with the reference scan first, or the
        result of `liver.analyse` or `liver.measure`.
    dates : sequence of date or str, optional
        One for each time point, such as '2024-03-15'; by default those of the DICOM series.
        Doubling time and threshold growth need them.
    reviewed : collection of int
        The numbers, from 1, of the time points whose lesions are final. The second look adds
        nothing to them.
    ignore_identifiers : bool
        Accept DICOM series whose patient identifiers differ. The anatomy must still agree.
    progress : callable, optional
    **options
        Options of `liver.analyse`, for the time points that are scans.

    Returns
    -------
    FollowUp
        The tracks, and the RECIST 1.1 and mRECIST assessments.

    References
    ----------
    Eisenhauer et al. (2009), Eur J Cancer 45:228-247.
    """
    time_count = len(time_points)
    check_time_count(time_count)
    if not {*reviewed} <= {*range(1, time_count + 1)}:
        raise InputError(f"reviewed must contain numbers from 1 to {time_count}, not {reviewed}.")
    liver.resolve_options(options)
    items = [[item] if isinstance(item, Volume) else item for item in time_points]
    series = [get_series(item, number) for number, item in enumerate(items, 1)]
    if not ignore_identifiers:
        check_identifiers(series)
    dicom_dates = [item.date for item in series if item and item.date]
    days = parse_days(dates, time_count) or parse_days(
        dicom_dates if len(dicom_dates) == time_count else None, time_count
    )
    from energyseg.liver.follow_up.pipeline import compare_findings

    scan_count = sum(not isinstance(item, Findings) for item in items)
    step = 1 / (scan_count + RELATIVE_COMPARISON_TIME * (time_count - 1))
    findings, start = [], 0.0
    for number, item in enumerate(items, 1):
        if not isinstance(item, Findings):
            stage = Progress(progress).start_stage(start, start + step)
            with label_errors(number):
                item = liver.analyse(*item, progress=label_progress(stage, number), **options)
            start += step
        findings.append(item)
    is_reviewed = [number in reviewed for number in range(1, time_count + 1)]
    return compare_findings(findings, is_reviewed, days, Progress(progress).start_stage(start, 1))
