"""The validation of time points and their dates, and their numbers in messages."""

import datetime
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import combinations, pairwise

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress, ProgressCallback, Update
from energyseg.core.volume import Volume
from energyseg.io import DicomSeries, get_dicom_series
from energyseg.liver.findings import Findings

MAX_TIME_POINTS = 20

Dates = Sequence[datetime.date | str]


def check_time_count(time_count: int) -> None:
    if not 2 <= time_count <= MAX_TIME_POINTS:
        raise InputError(
            f"A follow-up needs 2 to {MAX_TIME_POINTS} time points, not {time_count}. "
            "Give the scans of each examination separately, oldest first."
        )


def parse_days(dates: Dates | None, time_count: int) -> tuple[int, ...] | None:
    """Return the days since the first date. Outputs contain no dates, which identify a patient."""
    if dates is None:
        return None
    if len(dates) != time_count:
        raise InputError(
            f"dates has {len(dates)} entries for {time_count} time points. Give one each."
        )
    try:
        days = [
            (datetime.date.fromisoformat(date) if isinstance(date, str) else date).toordinal()
            for date in dates
        ]
    except (ValueError, AttributeError) as error:
        raise InputError(f"dates must have the form 2024-03-15 ({error}).") from error
    for number, (earlier, later) in enumerate(pairwise(days), 2):
        if later < earlier:
            raise InputError(
                f"Time point {number} is dated {earlier - later} days before time point "
                f"{number - 1}. Give the time points oldest first."
            )
    return tuple(day - days[0] for day in days)


def label_progress(stage: Progress, number: int) -> ProgressCallback:
    """Return a callback that reports the analysis of time point `number` within `stage`."""

    def report(update: Update) -> None:
        stage.start_stage(update.fraction, 1, f"Time point {number}: {update.stage}")

    return report


@contextmanager
def label_errors(number: int) -> Iterator[None]:
    """Prefix an `InputError` with time point `number`."""
    try:
        yield
    except InputError as error:
        raise InputError(f"Time point {number}: {error}") from error


def get_series(item: Sequence[Volume] | Findings, number: int) -> DicomSeries | None:
    if isinstance(item, Findings):
        return item.dicom_series
    if not (isinstance(item, Sequence) and item and all(isinstance(scan, Volume) for scan in item)):
        raise InputError(
            f"Time point {number} must be a Volume, a list of Volumes or Findings. "
            "Read files with energyseg.read."
        )
    return get_dicom_series(item[0])


def check_identifiers(series: Sequence[DicomSeries | None]) -> None:
    for (number, first), (other_number, second) in combinations(enumerate(series, 1), 2):
        if first and second and first.is_other_patient(second):
            raise InputError(
                f"Time points {number} and {other_number} are of different patients, by their "
                "DICOM identifiers. Choose scans of one patient or, if anonymisation changed the "
                "identifiers, enable ignore-identifiers."
            )
