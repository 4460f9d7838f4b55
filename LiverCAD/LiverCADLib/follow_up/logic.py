"""The follow-up on nodes. Imports no Qt. The `start_` methods return without blocking."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from slicer.i18n import tr as _

from energyseg import InputError, Volume
from energyseg.core.progress import ProgressCallback
from energyseg.liver.follow_up import FollowUp
from energyseg.liver.follow_up.time_points import (
    MAX_TIME_POINTS,
    Dates,
    check_time_count,
    parse_days,
)
from EnergySegLib.install.installer import WorkerLogic
from EnergySegLib.scene import new_nodes
from EnergySegLib.scene.nodes import Node
from EnergySegLib.scene.versions import make_volume_guard
from EnergySegLib.worker.jobs import Job, Steps, run_task
from LiverCADLib import steps
from LiverCADLib.follow_up import tasks
from LiverCADLib.follow_up.record import SECOND_LOOK_ROLE, FollowUpRecord, is_reviewed, list_states
from LiverCADLib.scene import versions
from LiverCADLib.scene.record import FindingsRecord
from LiverCADLib.scene.sources import SourceNodes, get_dicom_files, get_scan_node

SECOND_LOOK_COLOUR = (0.2, 0.95, 1.0)


class FollowUpLogic(WorkerLogic):
    def follow_up(
        self,
        *segmentations: Node,
        dates: Dates = (),
        ignore_identifiers: bool = False,
        progress: ProgressCallback | None = None,
    ) -> FollowUp:
        """Compare findings, oldest first, and store the result with the last of them."""
        return self.start_follow_up(segmentations, dates, ignore_identifiers).wait(progress)

    def get_follow_up(self, last: Node) -> FollowUp:
        """Return the follow-up that ends with the findings `last`."""
        return _read_record(last).result

    def set_follow_up(self, last: Node, corrected: FollowUp) -> None:
        """Store corrections, as in `set_follow_up(last, result.set_targets([1, 3]))`."""
        _read_record(last).with_result(corrected).write()

    def export_follow_up(self, last: Node, directory: str | Path) -> FollowUp:
        """Write the files of `energyseg follow-up`, with all edits and corrections."""
        return self.start_export_follow_up(last, directory).wait()

    def start_export_follow_up(self, last: Node, directory: str | Path) -> Job[FollowUp]:
        record = _read_record(last)
        if None in record.nodes:
            raise InputError(_("The findings of a time point are no longer in the scene."))
        path = steps.to_absolute_path(directory)
        return self.start_follow_up(record.nodes, record.dates, record.ignore_identifiers, path)

    def start_follow_up(
        self,
        segmentations: Sequence[Node],
        dates: Dates = (),
        ignore_identifiers: bool = False,
        directory: str = "",
    ) -> Job[FollowUp]:
        nodes = list(segmentations)
        check_time_count(len(nodes))
        parse_days(dates or None, len(nodes))
        scans = [scan for node in nodes for scan in SourceNodes.from_node(node).scans]
        if len({scan.GetID() for scan in scans}) < len(scans):
            raise InputError(_("Two time points share a scan. Choose each examination once."))
        job_steps = _compare(nodes, list(map(str, dates)), ignore_identifiers, directory)
        return self._start_job(job_steps, make_volume_guard(scans, nodes))


def _read_record(node: Node) -> FollowUpRecord:
    if (record := FollowUpRecord.from_node(node)) is None:
        raise InputError(_("No follow-up ends with these findings. Pass its last time point."))
    return record


def _compare(
    nodes: list[Node], dates: list[str], ignore_identifiers: bool, directory: str
) -> Steps[FollowUp]:
    for node in nodes:
        if not versions.is_measured(node):
            yield from steps.measure(node)
    images, states = list(map(steps.get_images, nodes)), list_states(nodes)
    time_points = [
        tasks.TimePoint(
            steps.read_edited_findings(node), len(scans), is_reviewed(node), _list_files(node)
        )
        for node, scans in zip(nodes, images, strict=True)
    ]
    details = replace(FindingsRecord.from_node(nodes[-1]).get_report_details(), reviews={})
    result: FollowUp
    result, additions = yield from run_task(
        tasks.compare,
        [image for scans in images for image in scans],
        time_points,
        [date[:10] for date in dates],  # without the time of a datetime
        ignore_identifiers,
        _find_previous(nodes),
        directory,
        details,
    )
    _replace_second_looks(nodes, additions)
    FollowUpRecord(nodes, result, dates, ignore_identifiers, states).write()
    return result


def _list_files(node: Node) -> list[str]:
    with suppress(InputError):
        return get_dicom_files(get_scan_node(node))
    return []


def _find_previous(nodes: list[Node]) -> FollowUp | None:
    """Return the longest stored follow-up of the first time points, for its corrections."""
    for count in range(len(nodes), 1, -1):
        with suppress(InputError):  # comparing again is the remedy for a damaged one
            record = FollowUpRecord.from_node(nodes[count - 1])
            if record and record.nodes == nodes[:count]:
                return record.result
    return None


def _replace_second_looks(nodes: list[Node], additions: list[Volume | None]) -> None:
    for index in range(MAX_TIME_POINTS):
        new_nodes.remove_node(nodes[-1].GetNodeReference(f"{SECOND_LOOK_ROLE}{index}"))
    for index, (node, mask) in enumerate(zip(nodes, additions, strict=True)):
        if mask is not None:
            scan = get_scan_node(node)
            name = _("{scan} second look").format(scan=scan.GetName())
            added = new_nodes.add_segmentation(name, scan)
            style = new_nodes.SegmentStyle(_("Second look"), SECOND_LOOK_COLOUR)
            new_nodes.add_segments(added, mask, {1: style})
            added.GetDisplayNode().SetOpacity2DFill(0.15)
            added.SetDisplayVisibility(False)
            nodes[-1].SetNodeReferenceID(f"{SECOND_LOOK_ROLE}{index}", added.GetID())
