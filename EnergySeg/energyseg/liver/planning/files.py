"""Reading an analysis for planning, and the files of plans."""

import json
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.version import NOTICE, __version__
from energyseg.core.volume import Volume
from energyseg.io import AnyPath, read, read_segmentation, write
from energyseg.io.atomic import atomic_output_directory
from energyseg.io.format_version import check_format_version, read_versioned_json
from energyseg.io.manifest import Manifest, find_replaceable_files
from energyseg.liver.findings import LIVER_LABEL, VeinBranch
from energyseg.liver.planning.meshes import write_stl
from energyseg.liver.planning.plan import FORMAT_VERSION, Plan
from energyseg.liver.planning.planner import Planner
from energyseg.liver.planning.provenance import RECORD_FIELD, check_plans_apply, record_structures
from energyseg.liver.planning.summary import PlanSummary

PLANS_JSON, PLANS_MANIFEST_JSON = "plans.json", "plans.manifest.json"


def read_planner(directory: AnyPath) -> Planner:
    """Prepare the results that `energyseg liver` or `liver.outputs.save` wrote to `directory`."""
    from energyseg.liver import outputs, records  # its report imports this package

    directory = Path(directory)
    if not directory.is_dir():
        raise InputError(f"{directory} is not a directory. Give the -o of 'energyseg liver'.")
    names = {*outputs.PLANNING_FILES, outputs.REPORT_JSON}
    if (directory / outputs.MANIFEST_JSON).is_file():
        names -= Manifest.read(directory / outputs.MANIFEST_JSON).find_unchanged_files(directory)
    if names:
        raise InputError(
            f"{directory} has no {', '.join(sorted(names))} as written by 'energyseg liver' of "
            "this release. Run that command; pass any corrections as --liver-mask, --lesion-mask "
            "and --segment-map."
        )
    report = read_versioned_json(directory / outputs.REPORT_JSON, records.FORMAT_VERSION)
    branches = read_versioned_json(
        directory / outputs.CENTRELINES_JSON, records.CENTRELINES_FORMAT_VERSION
    )["branches"]
    layers = read_segmentation(directory / outputs.SEGMENTATION_FILE).layers
    structures = layers.array.reshape(-1, *layers.grid.shape).max(axis=0)
    return Planner(
        layers.with_array(structures),
        read(directory / outputs.COUINAUD_FILE),
        read(directory / outputs.VEINS_FILE),
        [VeinBranch(**row | {"points_ras": np.array(row["points_ras"])}) for row in branches],
        report["liver"]["segment_iv_ml"][0],
    )


def read_plans(path: AnyPath, structures: Volume | None = None) -> list[Plan]:
    """Read the plans.json of `save_plans`, or a JSON file with one `Plan.to_dict()`.

    With the `structures` of a `Planner` or of `Findings`, plans that were saved for another liver,
    or whose wedges' numbers now belong to other lesions, raise `InputError`.
    """
    try:
        content = json.loads(Path(path).read_bytes())
        if "lesions" in content:  # it lists plans too, but does not record their structures
            raise ValueError("it is a report")
        if "format_version" in content:
            check_format_version(Path(path), content["format_version"], FORMAT_VERSION)
        records = [row["plan"] for row in content["plans"]] if "plans" in content else [content]
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError, RecursionError) as error:
        raise InputError(
            f"Can't read plans from {path}: {error}. Pass a {PLANS_JSON} of 'energyseg plan'."
        ) from None
    plans = [Plan.from_dict(record) for record in records]
    if structures is not None:
        check_plans_apply(Path(path), plans, structures)
    return plans


def save_plans(planner: Planner, plans: Sequence[Plan], directory: AnyPath) -> list[PlanSummary]:
    """Write plans.json, a label map for each plan and STL meshes, atomically.

    Only unchanged files of an earlier call are replaced or removed; any other file with an
    output's name raises `InputError`. Returns the summary of each plan.
    """
    from scipy import ndimage

    from energyseg.image.resample import resample_labels
    from energyseg.liver.anatomy.veins import HEPATIC, PORTAL

    directory, evaluations = Path(directory), [planner.evaluate(plan) for plan in plans]
    structures, veins = resample_labels(planner.structures, planner.parts.grid), planner.veins
    masks: dict[str, Volume] = {
        "liver.stl": structures,
        "portal_vein.stl": veins.with_array(veins.array == PORTAL),
        "hepatic_veins.stl": veins.with_array(veins.array == HEPATIC),
    }
    for label, box in enumerate(ndimage.find_objects(structures.array), 1):
        if box and label > LIVER_LABEL:
            lesion = structures.crop(box).with_array(structures.array[box] == label)
            masks[f"lesion_{label - LIVER_LABEL}.stl"] = lesion
    label_maps = {}
    for number, evaluation in enumerate(evaluations, 1):
        label_maps[f"plan_{number}.nii.gz"] = evaluation.labels
        masks[f"plan_{number}_remnant.stl"] = evaluation.remnant
        masks[f"plan_{number}_resected.stl"] = evaluation.resected
    masks = {name: mask for name, mask in masks.items() if mask.array.any()}
    summaries = [evaluation.summary for evaluation in evaluations]
    content = {
        "format_version": FORMAT_VERSION,
        "version": __version__,
        "notice": NOTICE,
        RECORD_FIELD: list(map(asdict, record_structures(structures).values())),
        "plans": [summary.to_dict() for summary in summaries],
    }
    text = json.dumps(content, indent=2)

    names = {PLANS_JSON, *masks, *label_maps}
    earlier_names = find_replaceable_files(directory / PLANS_MANIFEST_JSON, names)
    with atomic_output_directory(directory, [PLANS_MANIFEST_JSON], earlier_names) as temporary:
        for name, mask in masks.items():
            write_stl(mask, temporary / name)
        for name, labels in label_maps.items():
            write(resample_labels(labels, planner.structures.grid), temporary / name)
        (temporary / PLANS_JSON).write_text(text + "\n", "utf-8")
        Manifest.from_files(temporary.iterdir()).write(temporary / PLANS_MANIFEST_JSON)
    return summaries
