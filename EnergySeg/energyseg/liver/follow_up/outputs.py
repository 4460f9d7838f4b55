"""The output files of a follow-up."""

import csv
import json
from collections.abc import Iterable
from dataclasses import asdict
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from energyseg.core.version import NOTICE, __version__
from energyseg.core.volume import Volume
from energyseg.io import AnyPath, write
from energyseg.io.atomic import atomic_output_directory
from energyseg.io.manifest import Manifest, find_replaceable_files
from energyseg.liver.findings import LIVER_LABEL
from energyseg.liver.follow_up.result import SCOPE_NOTE, FollowUp
from energyseg.liver.follow_up.tracks import Track
from energyseg.liver.records import to_json
from energyseg.liver.report.details import ReportDetails

FORMAT_VERSION = 1
MANIFEST_JSON, TRACKS_CSV, REPORT_HTML, REPORT_JSON = OUTPUT_FILES = (
    "follow_up.manifest.json",
    "follow_up.csv",
    "follow_up.html",
    "follow_up.json",
)
TRACKS_FILE = "tracks_{}.nii.gz"
# The CSV's columns, and the lists of a track's record that they come from.
_LIST_COLUMNS = {
    "event": "events",
    "diameter_mm": "diameters_mm",
    "volume_ml": "volumes_ml",
    "viable_diameter_mm": "viable_diameters_mm",
}
_TRACK_COLUMNS = ("role", "type", "lirads", "volume_change_percent", "doubling_time_days")


def save(follow_up: FollowUp, directory: AnyPath, *, details: ReportDetails | None = None) -> None:
    """Write follow_up.json, .csv and .html, and each time point's tracks, atomically.

    Only unchanged files of an earlier run are replaced; any other file with an output's name
    raises `InputError`. `details` gives the report's heading.
    """
    from energyseg.image.parallel import run_in_parallel  # loads numba
    from energyseg.liver.follow_up.page import render_page

    directory, report = Path(directory), build_report(follow_up)
    earlier_names = check_output_directory(directory, follow_up.time_count)
    # After a kill, the manifest lists every file present, and follow_up.json implies all others.
    names = {*_list_names(follow_up.time_count), *earlier_names} - {MANIFEST_JSON, REPORT_JSON}
    order = [MANIFEST_JSON, *sorted(names), REPORT_JSON]
    with atomic_output_directory(directory, order, earlier_names) as temporary_directory:

        def write_tracks(index: int) -> None:
            path = temporary_directory / TRACKS_FILE.format(index + 1)
            write(label_tracks(follow_up, index), path)

        page, *_ = run_in_parallel(
            partial(render_page, follow_up, details),
            *(partial(write_tracks, index) for index in range(follow_up.time_count)),
        )
        (temporary_directory / REPORT_HTML).write_text(page, "utf-8")
        (temporary_directory / REPORT_JSON).write_text(json.dumps(report, indent=2) + "\n", "utf-8")
        _write_table(report, temporary_directory / TRACKS_CSV)
        manifest = Manifest.from_files(temporary_directory.iterdir())
        manifest.write(temporary_directory / MANIFEST_JSON)


def check_output_directory(
    directory: Path, time_count: int, inputs: Iterable[Path] = ()
) -> set[str]:
    """Return the earlier run's unchanged files. Raise if `save` would replace any other."""
    return find_replaceable_files(directory / MANIFEST_JSON, _list_names(time_count), inputs)


def build_report(follow_up: FollowUp) -> dict[str, Any]:
    report: dict[str, Any] = to_json(
        {
            "format_version": FORMAT_VERSION,
            "version": __version__,
            "notice": NOTICE,
            "scope": SCOPE_NOTE,
            "response": follow_up.response,
            "mrecist_response": follow_up.mrecist[-1].response if follow_up.mrecist else "NE",
            "days": follow_up.days,
            "recist": list(map(asdict, follow_up.recist)),
            "mrecist": list(map(asdict, follow_up.mrecist)),
            "tracks": [_to_track_record(track, follow_up) for track in follow_up.tracks],
            "corrections": asdict(follow_up.corrections),
            "warnings": follow_up.list_warnings(),
        }
    )
    return report


def label_tracks(follow_up: FollowUp, time_index: int) -> Volume:
    """Return the track number of each lesion voxel, on the grid of that time point's scan."""
    structures = follow_up.findings[time_index].structures
    numbers = np.zeros(int(structures.array.max()) + 1, np.min_scalar_type(len(follow_up.tracks)))
    for track in follow_up.tracks:
        for observation in track.observations[time_index]:
            numbers[LIVER_LABEL + observation.lesion.number] = track.number
    return structures.with_array(numbers[structures.array])


def _list_names(time_count: int) -> list[str]:
    return [*OUTPUT_FILES, *map(TRACKS_FILE.format, range(1, time_count + 1))]


def _to_track_record(track: Track, follow_up: FollowUp) -> dict[str, Any]:
    lesion = track.latest_lesion
    return {
        "number": track.number,
        "diameters_mm": track.diameters_mm,
        "volumes_ml": track.volumes_ml,
        "is_target": track.is_target,
        "role": track.role,
        "events": track.events,
        "lesion_numbers": [[o.lesion.number for o in part] for part in track.observations],
        "second_look": [any(o.revision for o in part) for part in track.observations],
        "positions_ras": track.positions_ras,
        "viable_diameters_mm": track.viable_diameters_mm,
        "is_mrecist_target": track.number in follow_up.mrecist_targets,
        "volume_change_percent": track.volume_change_percent,
        "doubling_time_days": track.doubling_time_days,
        "threshold_growth": track.threshold_growth,
        "type": lesion.type,
        "lirads": lesion.diagnosis and lesion.diagnosis.lirads,
    }


def _write_table(report: dict[str, Any], path: Path) -> None:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(["track", "time_point", "day", *_LIST_COLUMNS, *_TRACK_COLUMNS, "response"])
        for track in report["tracks"]:
            for index, assessment in enumerate(report["recist"]):
                day = report["days"] and report["days"][index]
                values = [track[name][index] for name in _LIST_COLUMNS.values()]
                values += [track[name] for name in _TRACK_COLUMNS]
                writer.writerow([track["number"], index + 1, day, *values, assessment["response"]])
