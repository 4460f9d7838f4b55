"""The resection plans and their figures, which are stored in an attribute of the findings."""

from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
from slicer.i18n import tr as _

from energyseg import Grid, InputError
from energyseg.core.volume import Array
from energyseg.liver.planning import Plan, PlanSummary
from EnergySegLib.scene import nodes
from EnergySegLib.scene.nodes import Node
from EnergySegLib.scene.serialization import decode_content, encode_content
from LiverCADLib.scene.sources import SCAN_ROLE

PLANS_ATTRIBUTE = "LiverCAD.Plans"


@dataclass(frozen=True)
class PlanEntry:
    """`summary` or `error` is for the findings with `checksum`, which is None after a change."""

    plan: Plan
    summary: PlanSummary | None = None
    error: str = ""
    checksum: int | None = None

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> Self:
        summary = values["summary"] and PlanSummary.from_dict(values["summary"])
        return cls(Plan.from_dict(values["plan"]), summary, values["error"], values["checksum"])

    def to_dict(self) -> dict[str, Any]:
        summary = self.summary and self.summary.to_dict()
        return vars(self) | {"plan": self.plan.to_dict(), "summary": summary}


@dataclass
class PlanRecord:
    entries: list[PlanEntry] = field(default_factory=list)
    selected_index: int = 0

    @property
    def plans(self) -> list[Plan]:
        return [entry.plan for entry in self.entries]

    def find_index(self, name: str) -> int:
        names = [plan.name for plan in self.plans]
        if name not in names:
            text = _("There is no plan {name!r}. The plans are: {names}.")
            raise InputError(text.format(name=name, names=", ".join(names) or _("none")))
        return names.index(name)

    def make_unique_name(self) -> str:
        names = {plan.name for plan in self.plans}
        numbers = range(len(names) + 1, 2 * len(names) + 2)
        return next(name for n in numbers if (name := _("Plan {n}").format(n=n)) not in names)

    def set_plan(self, index: int, plan: Plan) -> None:
        """Replace a plan, or append one. The old figures remain until the next evaluation."""
        other_plans = self.plans[:index] + self.plans[index + 1 :]
        if not plan.name.strip() or any(other.name == plan.name for other in other_plans):
            text = _("The name {name!r} is blank or in use. Give each plan its own name.")
            raise InputError(text.format(name=plan.name))
        if index == len(self.entries):
            self.entries.append(PlanEntry(plan))
        elif plan != self.entries[index].plan:
            self.entries[index] = replace(self.entries[index], plan=plan, checksum=None)

    def select(self, index: int) -> None:
        """Its segments are written by the next evaluation."""
        self.selected_index = index
        if self.entries:
            self.entries[index] = replace(self.entries[index], checksum=None)

    def remove(self, index: int) -> None:
        del self.entries[index]
        offset = 1 if index <= self.selected_index else 0
        self.select(max(0, self.selected_index - offset))

    def replace_lesions(self, numbers: dict[int, list[int]]) -> None:
        """Keep merged or split lesions in their wedges. `numbers` maps old to new numbers."""
        for index, plan in enumerate(self.plans):
            wedges = (
                replace(wedge, lesions=tuple(n for m in wedge.lesions for n in numbers.get(m, [m])))
                for wedge in plan.wedges
            )
            self.set_plan(index, replace(plan, wedges=tuple(wedges)))

    def list_outdated(self, checksum: int) -> list[int]:
        """Return the indices of the plans to evaluate, with that of the selected one first."""
        indices = [index for index, entry in enumerate(self.entries) if entry.checksum != checksum]
        return sorted(indices, key=lambda index: index != self.selected_index)

    def list_for_export(self) -> list[PlanEntry]:
        """Return the plans that resect something, with the selected one first."""
        indices = sorted(range(len(self.entries)), key=lambda index: index != self.selected_index)
        entries = [self.entries[index] for index in indices if not self.plans[index].is_empty]
        for entry in entries:
            if entry.error:
                text = _("{name}: {error} Correct or delete this plan.")
                raise InputError(text.format(name=entry.plan.name, error=entry.error))
        return entries

    @classmethod
    def from_node(cls, node: Node) -> Self:
        """The points of the plans follow a linear transform of the scan."""
        if not (text := node.GetAttribute(PLANS_ATTRIBUTE)):
            return cls()
        content, grid = decode_content(text)[1], _get_scan_grid(node)
        try:
            record = cls(list(map(PlanEntry.from_dict, content["entries"])), content["selected"])
            scan = content["scan"]
            stored = scan and Grid(tuple(scan[0]), np.array(scan[1]))
        except (KeyError, TypeError, IndexError):
            raise InputError(_("The saved plans are damaged. Analyse the scan again.")) from None
        if grid and stored and grid.shape == stored.shape and not grid.matches(stored):
            matrix = grid.affine @ np.linalg.inv(stored.affine)
            for index, plan in enumerate(record.plans):
                points = get_plan_points(plan) @ matrix[:3, :3].T + matrix[:3, 3]
                record.set_plan(index, replace_plan_points(plan, points))
        return record

    def write_to(self, node: Node) -> None:
        grid = _get_scan_grid(node)
        content = {
            "entries": [entry.to_dict() for entry in self.entries],
            "selected": self.selected_index,
            "scan": grid and (grid.shape, grid.affine.tolist()),
        }
        node.SetAttribute(PLANS_ATTRIBUTE, encode_content(content))


def get_plan_points(plan: Plan) -> Array:
    """Return the points of the territories, and then those of each cut."""
    points = [*plan.territories, *(point for cut in plan.cuts for point in cut.points_ras)]
    return np.reshape(points, (-1, 3))


def replace_plan_points(plan: Plan, points: Array) -> Plan:
    """Invert `get_plan_points`."""
    counts = [len(plan.territories), *(len(cut.points_ras) for cut in plan.cuts)]
    territories, *groups = (part.tolist() for part in np.split(points, np.cumsum(counts)[:-1]))
    cuts = (replace(cut, points_ras=group) for cut, group in zip(plan.cuts, groups, strict=True))
    return replace(plan, territories=territories, cuts=tuple(cuts))


def _get_scan_grid(node: Node) -> Grid | None:
    """Return None without a scan, and under a non-linear transform."""
    scan = node.GetNodeReference(SCAN_ROLE)
    if nodes.get_volume_error(scan) or (matrix := nodes.get_world_matrix(scan)) is None:
        return None
    affine = matrix @ nodes.read_matrix(scan.GetIJKToRASMatrix)
    return Grid(scan.GetImageData().GetDimensions()[::-1], affine)
