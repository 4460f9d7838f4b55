"""The liver analysis on nodes. Imports no Qt. The `start_` methods return without blocking."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from slicer.i18n import tr as _

from energyseg import InputError, Volume
from energyseg.core.progress import ProgressCallback
from energyseg.core.volume import Array
from energyseg.liver import resolve_options
from energyseg.liver.planning import Plan, PlanSummary
from energyseg.liver.report.details import LesionReview
from EnergySegLib.install.installer import WorkerLogic
from EnergySegLib.scene.inputs import flatten_inputs, read_positions
from EnergySegLib.scene.nodes import Node
from EnergySegLib.scene.segments import find_segment_id
from EnergySegLib.scene.versions import make_volume_guard
from EnergySegLib.worker.jobs import Job, Steps, Value
from LiverCADLib import plan_steps, steps
from LiverCADLib.scene import display, overlays
from LiverCADLib.scene.plans import PlanRecord
from LiverCADLib.scene.record import ConsoleFindings, FindingsRecord, Review
from LiverCADLib.scene.sources import (
    SourceNodes,
    get_dicom_error,
    get_dicom_files,
    get_scan_node,
    read_mask,
)
from LiverCADLib.worker.payloads import ANATOMY, Overlay


class LiverLogic(WorkerLogic):
    def analyse(
        self,
        ct: Node,
        *other_phases: Node,
        progress: ProgressCallback | None = None,
        **keywords: Any,
    ) -> Node:
        """Return a new segmentation with the whole liver, and a segment for each lesion.

        `keywords` are the masks and options of `energyseg.liver.analyse`.
        """
        return self.start_analyse(ct, *other_phases, **keywords).wait(progress)

    def findings(self, segmentation: Node) -> ConsoleFindings:
        """Return the findings as last measured."""
        return FindingsRecord.from_node(segmentation).to_console_findings()

    def measure(self, segmentation: Node, **options: Any) -> ConsoleFindings:
        """Update the measurements, signs and types. `options` are `at_risk` and `resect`."""
        self.set_options(segmentation, options)
        return self.start_measure(segmentation).wait()

    def correct(self, segmentation: Node, lesion: str, **signs: Any) -> ConsoleFindings:
        """Set signs to True, False, None for unknown, or "measured", and classify again."""
        self.set_signs(segmentation, lesion, signs)
        return self.measure(segmentation)

    def export(
        self, segmentation: Node, folder: str | Path, dicom: bool = False
    ) -> ConsoleFindings:
        """Write report.html and the command line's other files, including all edits and plans."""
        return self.start_export(segmentation, folder, dicom).wait()

    def export_meshes(self, segmentation: Node, directory: str | Path) -> None:
        """Write plans.json, and STL meshes of the liver, lesions, veins and each plan."""
        self.start_export_meshes(segmentation, directory).wait()

    def set_heading(self, segmentation: Node, **fields: str) -> None:
        """Set the report's `case_label`, `date`, `reader` or `known_diagnosis`."""
        record = FindingsRecord.from_node(segmentation)
        record.set_heading(fields)
        record.write_to(segmentation)

    def set_known_diagnosis(self, segmentation: Node, lesion: str, text: str) -> None:
        """Set one lesion's diagnosis, which the report states before its likely type."""
        record = FindingsRecord.from_node(segmentation)
        entry = record.get_entry(find_segment_id(segmentation, lesion))
        entry.known_diagnosis = LesionReview(known_diagnosis=text).known_diagnosis
        record.write_to(segmentation)

    def set_plan(self, segmentation: Node, plan: Plan) -> PlanSummary:
        """Evaluate, store and show `plan`. It replaces any plan with its name."""
        return self.start_set_plan(segmentation, plan).wait()

    def list_plans(self, segmentation: Node) -> list[PlanSummary]:
        """Return the figures of the non-empty plans after all edits, the selected one first."""
        entries = self.start_update_plans(segmentation).wait().list_for_export()
        return [entry.summary for entry in entries if entry.summary]

    def remove_plan(self, segmentation: Node, name: str) -> None:
        FindingsRecord.from_node(segmentation)  # validates the node
        record = PlanRecord.from_node(segmentation)
        record.remove(record.find_index(name))
        record.write_to(segmentation)
        self.start_update_plans(segmentation).wait()

    def get_overlay(self, segmentation: Node, name: str) -> Node:
        """Return the node of the "segments", the "veins" or the selected "plan", or None."""
        overlay = _parse_overlay(name, tuple(Overlay))
        start = self.start_update_plans if overlay is Overlay.PLAN else self.start_anatomy
        start(segmentation).wait()
        return overlays.get_overlay(segmentation, overlay)

    def find_border_landmarks(self, segmentation: Node, border: str) -> Array:
        """Return a few RAS points on one of `energyseg.liver.planning.BORDERS`."""
        return self.start_find_border_landmarks(segmentation, border).wait()

    def move_border(self, segmentation: Node, border: str, points: Any) -> ConsoleFindings:
        """Deform a border between segments so that it passes through a markup or RAS points."""
        return self.start_move_border(segmentation, border, points).wait()

    def reset_anatomy(self, segmentation: Node, name: str) -> ConsoleFindings:
        """Discard all edits of the "segments" or the "veins"."""
        return self.start_reset_anatomy(segmentation, name).wait()

    def split_lesion(self, segmentation: Node, lesion: str, points: Any = None) -> list[str]:
        """Split between `points`, or else at the narrowest neck. Return the parts' segment IDs."""
        return self.start_split_lesion(segmentation, lesion, points).wait()

    def merge_lesions(self, segmentation: Node, *lesions: str) -> str:
        """Return the segment ID of the union, which has the lowest of their numbers."""
        return self.start_merge_lesions(segmentation, *lesions).wait()

    def add_lesion(self, segmentation: Node, stroke: Any) -> str:
        """Segment the lesion under a markup or RAS points, and return its segment ID."""
        return self.start_add_lesion(segmentation, stroke).wait()

    def review(self, segmentation: Node, lesion: str, verdict: str) -> None:
        """Set "accepted", "open" or "rejected". A rejected lesion is hidden and not counted."""
        record = FindingsRecord.from_node(segmentation)
        segment_id = find_segment_id(segmentation, lesion)
        if verdict not in tuple(Review):
            text = _("verdict must be one of {choices}, not {verdict!r}.")
            raise InputError(text.format(choices=", ".join(Review), verdict=verdict))
        record.get_entry(segment_id).review = Review(verdict)
        record.write_to(segmentation)
        display.show_review(segmentation, segment_id, Review(verdict))

    def show(self, segmentation: Node, segments: bool = False) -> None:
        """Show the findings in 2D and 3D; with `segments`, also the Couinaud segments."""
        if segments:
            self.start_anatomy(segmentation).wait()
        display.show_findings(segmentation, segments)
        self.start_surfaces(segmentation).wait()

    def load_demo(self) -> list[Node]:
        """Add the portal and the arterial phase of a generated abdomen with three lesions."""
        return self.start_load_demo().wait()

    def set_options(self, segmentation: Node, options: dict[str, Any]) -> None:
        """Store options for the next measurement."""
        record = FindingsRecord.from_node(segmentation)
        record.set_options(options)
        record.write_to(segmentation)

    def set_signs(self, segmentation: Node, lesion: str, signs: dict[str, Any]) -> None:
        """Store corrections for the next measurement."""
        record = FindingsRecord.from_node(segmentation)
        record.set_signs(find_segment_id(segmentation, lesion), signs)
        record.write_to(segmentation)

    def start_analyse(
        self,
        ct: Node,
        *other_phases: Node,
        liver_mask: Any = None,
        lesion_mask: Any = None,
        segment_map: Node = None,
        **options: Any,
    ) -> Job[Node]:
        sources = SourceNodes([ct, *other_phases], segment_map)
        mask_nodes = flatten_inputs([liver_mask, lesion_mask, segment_map])
        guard = make_volume_guard(sources.scans, mask_nodes)
        if len({scan.GetID() for scan in sources.scans}) < len(sources.scans):
            raise InputError(_("The same scan is chosen twice. Choose each phase once."))
        options = asdict(resolve_options(options))
        liver = read_mask(liver_mask)
        lesions = liver if lesion_mask is liver_mask else read_mask(lesion_mask)
        segments = sources.read_segment_map()
        return self._start_job(steps.analyse(sources, liver, lesions, segments, options), guard)

    def start_measure(self, segmentation: Node) -> Job[ConsoleFindings]:
        return self._start_update(segmentation, steps.measure(segmentation))

    def start_anatomy(self, segmentation: Node) -> Job[None]:
        return self._start_update(segmentation, steps.ensure_measured(segmentation))

    def start_export(
        self, segmentation: Node, directory: str | Path, dicom: bool = False
    ) -> Job[ConsoleFindings]:
        scan = get_scan_node(segmentation)
        if dicom and (error := get_dicom_error(scan)):
            raise InputError(error)
        files = get_dicom_files(scan) if dicom else []
        job_steps = plan_steps.export_report(segmentation, steps.to_absolute_path(directory), files)
        return self._start_update(segmentation, job_steps)

    def start_export_meshes(self, segmentation: Node, directory: str | Path) -> Job[None]:
        job_steps = plan_steps.export_meshes(segmentation, steps.to_absolute_path(directory))
        return self._start_update(segmentation, job_steps)

    def start_set_plan(self, segmentation: Node, plan: Plan) -> Job[PlanSummary]:
        if not isinstance(plan, Plan):
            raise InputError(_("plan must be an energyseg.liver.planning.Plan."))
        return self._start_update(segmentation, plan_steps.set_plan(segmentation, plan))

    def start_update_plans(self, segmentation: Node) -> Job[PlanRecord]:
        return self._start_update(segmentation, plan_steps.update_plans(segmentation))

    def start_find_border_landmarks(self, segmentation: Node, border: str) -> Job[Array]:
        return self._start_update(segmentation, steps.find_border_landmarks(segmentation, border))

    def start_move_border(
        self, segmentation: Node, border: str, points: Any
    ) -> Job[ConsoleFindings]:
        job_steps = steps.move_border(segmentation, border, read_positions(points, "points"))
        return self._start_update(segmentation, job_steps)

    def start_reset_anatomy(self, segmentation: Node, name: str) -> Job[ConsoleFindings]:
        job_steps = steps.reset_anatomy(segmentation, _parse_overlay(name, ANATOMY))
        return self._start_update(segmentation, job_steps)

    def start_split_lesion(
        self, segmentation: Node, lesion: str, points: Any = None
    ) -> Job[list[str]]:
        positions = np.empty((0, 3)) if points is None else read_positions(points, "points")
        (segment_id,) = _find_lesion_ids(segmentation, [lesion])
        job_steps = steps.split_lesion(segmentation, segment_id, positions)
        return self._start_update(segmentation, job_steps)

    def start_merge_lesions(self, segmentation: Node, *lesions: str) -> Job[str]:
        job_steps = steps.merge_lesions(segmentation, _find_lesion_ids(segmentation, lesions))
        return self._start_update(segmentation, job_steps)

    def start_resample_phases(self, segmentation: Node) -> Job[list[Volume]]:
        return self._start_update(segmentation, steps.resample_phases(segmentation))

    def start_add_lesion(self, segmentation: Node, stroke: Any) -> Job[str]:
        points = read_positions(stroke, "stroke")
        return self._start_update(segmentation, steps.add_lesion(segmentation, points))

    def start_surfaces(self, segmentation: Node) -> Job[None]:
        guard = make_volume_guard([get_scan_node(segmentation)], [segmentation])
        return self._start_job(steps.build_surfaces(segmentation), guard)

    def start_load_demo(self) -> Job[list[Node]]:
        return self._start_job(steps.load_demo())

    def _start_update(self, segmentation: Node, job_steps: Steps[Value]) -> Job[Value]:
        sources = SourceNodes.from_node(segmentation)
        guard = make_volume_guard(sources.scans, [segmentation, sources.segment_map])
        return self._start_job(job_steps, guard)


def _parse_overlay(name: str, choices: Sequence[Overlay]) -> Overlay:
    if name not in choices:
        text = _("name must be one of {choices}, not {name!r}.")
        raise InputError(text.format(choices=", ".join(choices), name=name))
    return Overlay(name)


def _find_lesion_ids(segmentation: Node, lesions: Sequence[str]) -> list[str]:
    record = FindingsRecord.from_node(segmentation)
    ids = [find_segment_id(segmentation, lesion) for lesion in lesions]
    for segment_id in ids:
        record.get_entry(segment_id)  # raises for the liver
    return ids
