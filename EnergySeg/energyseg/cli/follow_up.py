"""energyseg follow-up"""

import argparse
from pathlib import Path

from energyseg.cli.console import print_truncated, print_warnings, show_progress
from energyseg.cli.flags import add_output_flag, parse_source
from energyseg.cli.liver import (
    add_analysis_flags,
    add_report_flags,
    get_analysis_options,
    get_report_details,
    parse_numbers,
)
from energyseg.core.errors import InputError
from energyseg.core.input_warnings import collect_input_warnings
from energyseg.core.progress import Progress
from energyseg.core.version import NOTICE
from energyseg.io import Source
from energyseg.liver import follow_up
from energyseg.liver.batch.case_list import contains_only_results, select_scans
from energyseg.liver.cases import Case
from energyseg.liver.follow_up.outputs import REPORT_HTML, check_output_directory
from energyseg.liver.follow_up.result import SCOPE_NOTE
from energyseg.liver.follow_up.time_points import (
    check_time_count,
    label_errors,
    label_progress,
    parse_days,
)
from energyseg.liver.options import AUTO
from energyseg.liver.outputs import SEGMENTATION_FILE

PHASE_SEPARATOR = "+"
_ANALYSIS_FRACTION = 0.85
_MAX_PRINTED_TRACKS = 10


def add_arguments(parser: argparse.ArgumentParser, method_name: str | None) -> None:
    parser.add_argument(
        "time_points",
        metavar="SCAN",
        nargs="+",
        type=_parse_time_point,
        help="two or more time points, oldest first; each a CT file, a directory of DICOM or of "
        "phase files, or phases joined as portal.nii.gz+arterial.nii.gz",
    )
    add_output_flag(parser, "DIR", "the directory for the results")
    parser.add_argument(
        "--dates",
        metavar="DATE,DATE",
        type=lambda text: text.replace(",", " ").split(),
        help="each time point's date, as 2024-03-15; by default from DICOM",
    )
    for flag, content in (("--liver-masks", "liver"), ("--lesion-masks", "reviewed lesions")):
        parser.add_argument(
            flag,
            metavar="FILE",
            nargs="+",
            type=lambda text: None if text == AUTO else parse_source(text),
            help=f"the {content} of each time point, or {AUTO}",
        )
    for flag, text in (
        ("--targets", "these tracks of an earlier run with the same inputs are the targets"),
        ("--confirm", "count these tracks, although they are equivocal or seem benign"),
        ("--exclude", "don't count these tracks"),
    ):
        parser.add_argument(flag, metavar="N,N", type=parse_numbers, help=text)
    parser.add_argument(
        "--ignore-identifiers",
        action="store_true",
        help="accept differing DICOM patient identifiers; the anatomy must still agree",
    )
    add_analysis_flags(parser, "resect")
    add_report_flags(parser)


def run_command(parsed: argparse.Namespace) -> None:
    time_count = len(parsed.time_points)
    check_time_count(time_count)
    parse_days(parsed.dates, time_count)
    options, details = get_analysis_options(parsed), get_report_details(parsed)
    with collect_input_warnings() as warnings:
        cases = _make_cases(parsed)
    check_output_directory(parsed.output, time_count, [p for case in cases for p in case.paths])
    with show_progress() as progress:
        findings, step = [], _ANALYSIS_FRACTION / time_count
        for number, case in enumerate(cases, 1):
            stage = Progress(progress).start_stage((number - 1) * step, number * step)
            with label_errors(number):
                findings.append(case.analyse(options, label_progress(stage, number)))
        stage = Progress(progress).start_stage(_ANALYSIS_FRACTION, 1, "Comparing")
        result = follow_up.compare(
            *findings,
            dates=parsed.dates,
            reviewed=[number for number, case in enumerate(cases, 1) if case.lesion_mask],
            ignore_identifiers=parsed.ignore_identifiers,
            progress=lambda update: stage(update.fraction),
        )
    for numbers, is_counted in ((parsed.confirm, True), (parsed.exclude, False)):
        for number in numbers or ():
            result = result.set_counted(number, is_counted)
    result = result.set_targets(parsed.targets)
    follow_up.save(result, parsed.output, details=details)
    print_warnings([*warnings, *result.list_warnings()])
    _print_result(result, parsed.output)


def _parse_time_point(text: str) -> list[Source]:
    source = parse_source(text)
    if source.path.exists():  # a file name may contain the separator
        return [source]
    return list(map(parse_source, text.split(PHASE_SEPARATOR)))


def _make_cases(parsed: argparse.Namespace) -> list[Case]:
    time_count, masks = len(parsed.time_points), []
    for flag, files in (("liver", parsed.liver_masks), ("lesion", parsed.lesion_masks)):
        if files and len(files) != time_count:
            raise InputError(
                f"--{flag}-masks has {len(files)} entries for {time_count} time points. "
                f"Give one for each, or {AUTO} where there is none."
            )
        masks.append(files or [None] * time_count)
    cases: list[Case] = []
    for sources, liver_mask, lesion_mask in zip(parsed.time_points, *masks, strict=True):
        if missing := [source.path for source in sources if not source.path.exists()]:
            raise InputError(f"There is no {missing[0]}. Check the path.")
        if len(sources) == 1 and sources[0].path.is_dir() and not sources[0].pick:
            sources = map(Source, _select_phases(sources[0].path))
        case = Case(tuple(sources), liver_mask, lesion_mask)
        if case in cases:
            raise InputError(
                f"Time points {cases.index(case) + 1} and {len(cases) + 1} are the same scan, "
                f"{case.paths[0]}. Give each examination once."
            )
        cases.append(case)
    return cases


def _select_phases(directory: Path) -> list[Path]:
    if contains_only_results(directory):
        raise InputError(
            f"{directory} holds results, not a scan. Give each time point's CT; to use these "
            f"outlines, pass {directory / SEGMENTATION_FILE} in --liver-masks and --lesion-masks."
        )
    return select_scans(directory)


def _print_result(result: follow_up.FollowUp, output_directory: Path) -> None:
    tracks = sorted(result.tracks, key=lambda track: track.role not in ("target", "new"))
    print(f"Tracks: {len(tracks) or 'no lesion found'}")
    lines = []
    for track in tracks:
        diameters = " -> ".join(f"{mm:3.0f}" for mm in track.diameters_mm)
        lines.append(f"{track.number:4}  {track.role:10}  {diameters} mm  {track.events[-1]}")
    print_truncated(lines, _MAX_PRINTED_TRACKS)
    print(*result.format_responses(), SCOPE_NOTE, sep="\n")
    print(f"Wrote {output_directory / REPORT_HTML}, with label maps and tables beside it")
    print(NOTICE)
