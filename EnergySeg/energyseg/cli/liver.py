"""energyseg liver"""

import argparse
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from energyseg import liver
from energyseg.cli.console import print_truncated, print_warnings, show_progress
from energyseg.cli.flags import (
    add_option_flags,
    add_output_flag,
    format_flag,
    get_option_values,
    parse_path,
    parse_source,
)
from energyseg.core.errors import InputError
from energyseg.core.version import NOTICE
from energyseg.io.manifest import compute_checksum
from energyseg.liver.cases import Case
from energyseg.liver.diagnosis.tree import TYPE_NAMES
from energyseg.liver.dicom_export import DICOM_FILES
from energyseg.liver.findings import Findings, Lesion
from energyseg.liver.options import SEGMENT_NAMES
from energyseg.liver.outputs import PLANNING_FILES, REPORT_HTML, check_output_directory, save
from energyseg.liver.planning import Planner, read_plans
from energyseg.liver.planning.files import PLANS_JSON
from energyseg.liver.planning.provenance import check_plans_apply
from energyseg.liver.report.details import (
    HEADING_FIELDS,
    LesionReview,
    ReportDetails,
    reject_lesions,
)
from energyseg.methods import parse_options

_MAX_PRINTED_LESIONS = 10
_HEADING_HELP = (
    "the case's label, printed on every page",
    "the date to print",
    "who read the case",
    "the patient's diagnosis, from histology or history",
)
_SUPPLIED_MASK_NOTES = {
    "liver_mask": "The liver's outline was supplied, not detected.",
    "lesion_mask": "The lesions were supplied, not detected.",
    "segment_map": "The Couinaud segments were supplied, not estimated.",
}
_STALE_PLANS_WARNING = (
    "The segmentation changed, so {0} and the meshes beside it are out of date. Run 'energyseg "
    "plan' with --plans {0} to update them."
)


def add_arguments(parser: argparse.ArgumentParser, method_name: str | None) -> None:
    parser.add_argument(
        "scans",
        metavar="SCAN",
        nargs="+",
        type=parse_source,
        help="CT files or DICOM directories; results lie on the first, ideally the portal phase",
    )
    add_output_flag(parser, "DIR", "the directory for the results")
    for flag, content in (
        ("--liver-mask", "this liver outline"),
        ("--lesion-mask", "these lesions"),
        ("--segment-map", "these Couinaud segments (1 to 8)"),
    ):
        parser.add_argument(flag, metavar="FILE", type=parse_source, help=f"use {content} as given")
    add_dicom_flag(parser)
    add_analysis_flags(parser)
    group = add_report_flags(parser)
    group.add_argument(
        "--case-from-dicom",
        action="store_true",
        help="take a missing case label and date from the DICOM patient ID and study date",
    )
    for flag, text in (
        ("--accept", "mark these lesions of an earlier run with the same settings as reviewed"),
        ("--reject", "count these lesions as liver, and record that"),
    ):
        group.add_argument(
            flag, metavar="N,N", type=parse_numbers, action="extend", default=[], help=text
        )
    group.add_argument(
        "--lesion-diagnosis",
        metavar="N=TEXT",
        type=_parse_lesion_diagnosis,
        action="append",
        default=[],
        help="the known diagnosis of one lesion; repeatable",
    )
    group.add_argument(
        "--plans", metavar="FILE", type=parse_path, help="show the plans in this plans.json"
    )


def run_command(parsed: argparse.Namespace) -> None:
    case = Case(tuple(parsed.scans), parsed.liver_mask, parsed.lesion_mask, parsed.segment_map)
    options = get_analysis_options(parsed)
    details = replace(get_report_details(parsed), reviews=_get_reviews(parsed))
    plans = read_plans(parsed.plans) if parsed.plans else []
    check_output_directory(parsed.output, case.paths, DICOM_FILES if parsed.dicom else ())
    with show_progress() as progress:
        findings, scans = case.read_and_analyse(options, progress, parsed.dicom)
    if parsed.case_from_dicom:
        details = details.with_dicom_heading(findings)
    if parsed.reject:
        findings, rejected = reject_lesions(scans[0], findings, parsed.reject)
        details = replace(details, rejected=rejected)
    del scans  # saving needs the memory
    details = replace(details, edits=tuple(_SUPPLIED_MASK_NOTES[name] for name in case.masks))
    evaluations = []
    if plans:
        check_plans_apply(parsed.plans, plans, findings.structures)
        evaluations = list(map(Planner.from_findings(findings).evaluate, plans))
    earlier_checksums = _compute_planning_checksums(parsed.output)
    save(findings, parsed.output, details=details, plans=evaluations, dicom=parsed.dicom)
    if earlier_checksums and earlier_checksums != _compute_planning_checksums(parsed.output):
        print_warnings([_STALE_PLANS_WARNING.format(parsed.output / PLANS_JSON)])
    for evaluation in evaluations:
        print(f"{evaluation.summary.plan.name}:", *evaluation.summary.format_lines(), sep="\n  ")
    print_findings(findings, parsed.output)


def add_report_flags(parser: argparse.ArgumentParser) -> argparse._ArgumentGroup:
    group = parser.add_argument_group("the report")
    for name, text in zip(HEADING_FIELDS, _HEADING_HELP, strict=True):
        group.add_argument(format_flag(name), metavar="TEXT", default="", help=text)
    return group


def get_report_details(parsed: argparse.Namespace) -> ReportDetails:
    return ReportDetails(**{name: getattr(parsed, name) for name in HEADING_FIELDS})


def add_dicom_flag(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--dicom",
        action="store_true",
        help=f"also write {' and '.join(DICOM_FILES)}, with the patient's identifiers",
    )


def add_analysis_flags(parser: argparse.ArgumentParser, *excluded_names: str) -> None:
    """The options in `excluded_names` get no flag, and keep their default."""
    options = dict(parse_options(liver.analyse))
    parser.set_defaults(**{name: options.pop(name).default for name in excluded_names})
    add_option_flags(parser, options, "options of the analysis")


def get_analysis_options(parsed: argparse.Namespace) -> dict[str, Any]:
    options = get_option_values(parsed, parse_options(liver.analyse))
    liver.resolve_options(options)  # validates the lists of phases and segments
    return options


def print_findings(findings: Findings, output_directory: Path) -> None:
    print_warnings(findings.warnings)
    organ, lesion_count = findings.liver, len(findings.lesions)
    truncation = ", cut off by the scan's edge" if organ.truncated else ""
    print(f"Phases: {', '.join(findings.phases)}")
    print(f"Liver: {organ.volume_ml:.0f} mL{truncation}, {organ.median_hu:.0f} HU")
    if remnant := findings.remnant:
        print(remnant.format_line())
    print(f"Lesions: {lesion_count or 'none found'}")
    print_truncated(list(map(_format_lesion, findings.lesions)), _MAX_PRINTED_LESIONS)
    print(f"Wrote {output_directory / REPORT_HTML}, with label maps and tables beside it")
    print(NOTICE)


def parse_numbers(text: str) -> list[int]:
    if not re.fullmatch(r"\s*\d+(\s*,\s*\d+)*\s*", text):
        raise argparse.ArgumentTypeError(f"expected lesion numbers such as 1,3, not {text!r}")
    return list(map(int, text.split(",")))


def _parse_lesion_diagnosis(text: str) -> tuple[int, str]:
    if not (match := re.fullmatch(r"\s*(\d+)\s*=\s*(\S.*)", text)):
        raise argparse.ArgumentTypeError(f"expected a form such as 2=cyst, not {text!r}")
    return int(match[1]), match[2]


def _get_reviews(parsed: argparse.Namespace) -> dict[int, LesionReview]:
    if both := set(parsed.accept) & set(parsed.reject):
        raise InputError(f"Lesion {min(both)} is in --accept and in --reject. Remove it from one.")
    diagnoses = dict(parsed.lesion_diagnosis)
    return {
        number: LesionReview(number in parsed.accept, diagnoses.get(number, ""))
        for number in (*parsed.accept, *diagnoses)
    }


def _compute_planning_checksums(directory: Path) -> list[str]:
    """Return the checksums of the results that the directory's plans rest on, if it has plans."""
    paths = [directory / name for name in PLANNING_FILES if (directory / PLANS_JSON).exists()]
    return [compute_checksum(path) for path in paths if path.is_file()]


def _format_lesion(lesion: Lesion) -> str:
    size = f"{lesion.diameter_mm:.0f} x {lesion.perpendicular_mm:.0f} mm"
    segment = SEGMENT_NAMES[lesion.segment - 1] if lesion.segment else "-"
    confidence = "" if lesion.confidence is None else f"  confidence {lesion.confidence:.2f}"
    decimals = 1 if lesion.volume_ml >= 0.1 else 2
    details = (lesion.diagnosis.reason, lesion.diagnosis.lirads) if lesion.diagnosis else ()
    diagnosis = ", ".join(filter(None, (TYPE_NAMES[lesion.type], *details)))
    return (
        f"{lesion.number:4}  {size:>12}  {lesion.volume_ml:7.{decimals}f} mL  "
        f"{lesion.mean_hu:4.0f} HU  segment {segment:4}{confidence}  {diagnosis}"
    )
