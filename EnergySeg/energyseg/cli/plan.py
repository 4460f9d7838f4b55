"""energyseg plan"""

import argparse
import contextlib
import json
from dataclasses import replace
from pathlib import Path

from energyseg.cli.console import print_warnings
from energyseg.cli.flags import add_output_flag, parse_path, parse_source
from energyseg.core.errors import InputError
from energyseg.core.version import NOTICE
from energyseg.io import read_points
from energyseg.liver.outputs import REPORT_JSON
from energyseg.liver.planning import Cut, Plan, Wedge, read_planner, read_plans, save_plans
from energyseg.liver.planning.files import PLANS_JSON


def add_arguments(parser: argparse.ArgumentParser, method_name: str | None) -> None:
    parser.add_argument(
        "results", metavar="RESULTS", type=parse_path, help="the directory of 'energyseg liver'"
    )
    add_output_flag(parser, "DIR", "the directory for the plans and meshes; it may be RESULTS")
    parser.add_argument(
        "--plans", metavar="FILE", type=parse_path, help=f"also evaluate those of a {PLANS_JSON}"
    )
    parser.add_argument("--weight-kg", metavar="N", type=float, help="the patient's weight")
    parser.add_argument("--height-cm", metavar="N", type=float, help="the patient's height")
    group = parser.add_argument_group("a new plan, which combines these; each can be repeated")
    for flag, metavar, value_type, text in (
        ("--resect", "NAME", str, "segments or a hepatectomy: 5-8, 4a or 'right hepatectomy'"),
        ("--wedge", "LESIONS[:MM]", str, "one wedge around lesions: 2, or 1,3:5 for a 5 mm margin"),
        ("--territory", "FILE", parse_source, "points on portal branches, to resect beyond them"),
        ("--cut", "FILE", parse_source, "points of a surface; resects the side with more tumour"),
        ("--flipped-cut", "FILE", parse_source, "as --cut, but resects the other side"),
    ):
        group.add_argument(
            flag, metavar=metavar, type=value_type, action="append", default=[], help=text
        )
    parser.add_argument("--name", help="the new plan's name")


def run_command(parsed: argparse.Namespace) -> None:
    planner = read_planner(parsed.results)
    plans = read_plans(parsed.plans, planner.structures) if parsed.plans else []
    body_size = {
        name: value
        for name in ("weight_kg", "height_cm")
        if (value := getattr(parsed, name)) is not None
    }
    plan = Plan.from_resect(
        ",".join(parsed.resect),
        name=parsed.name or f"Plan {len(plans) + 1}",
        territories=[
            point for file in parsed.territory for point in read_points(file.path, file.pick)
        ],
        wedges=[_parse_wedge(text) for text in parsed.wedge],
        cuts=[
            Cut(read_points(file.path, file.pick).tolist(), flip)
            for flip, files in ((False, parsed.cut), (True, parsed.flipped_cut))
            for file in files
        ],
        **body_size,
    )
    if not plan.is_empty:
        if plans:  # all plans are for one patient
            plan = replace(plan, weight_kg=plans[-1].weight_kg, height_cm=plans[-1].height_cm)
        plans.append(plan)
    elif parsed.name or (body_size and not plans):
        raise InputError(
            "There is no plan to apply --name, --weight-kg or --height-cm to. Add --resect, "
            f"--wedge, --territory or --cut; or, for a new weight or height, --plans {PLANS_JSON}."
        )
    plans = [replace(plan, **body_size) for plan in plans]
    warnings = _describe_replaced_plans(parsed.output / PLANS_JSON, plans)
    if any(plan.height_cm and not plan.weight_kg for plan in plans):
        warnings.append("The height is not used without a weight. Add --weight-kg.")
    summaries = save_plans(planner, plans, parsed.output)
    print_warnings(warnings)
    print_warnings(json.loads((parsed.results / REPORT_JSON).read_bytes())["warnings"])
    for summary in summaries:
        print(summary.plan.name, *summary.format_lines(), sep="\n  ")
    print(f"Wrote {parsed.output / PLANS_JSON}, with meshes beside it")
    print(NOTICE)


def _describe_replaced_plans(path: Path, plans: list[Plan]) -> list[str]:
    """Return a warning for each plan in `path` whose regions none of `plans` has."""

    def get_regions(plan: Plan) -> Plan:
        return replace(plan, name="", weight_kg=None, height_cm=None)

    with contextlib.suppress(InputError):  # there is no such file, or saving refuses it
        return [
            f"The earlier plan {plan.name!r} ({plan.describe()}) was replaced. To add a plan "
            f"instead, pass --plans {path}."
            for plan in read_plans(path)
            if get_regions(plan) not in map(get_regions, plans)
        ]
    return []


def _parse_wedge(text: str) -> Wedge:
    lesions, separator, margin = text.partition(":")
    try:
        numbers = tuple(map(int, lesions.split(",")))
        margin_mm = float(margin) if separator else Wedge.margin_mm
    except ValueError:
        raise InputError(
            f"--wedge takes lesion numbers and an optional margin in mm, as in 1,3:5; not {text!r}."
        ) from None
    return Wedge(numbers, margin_mm)
