"""The tab for planning resections and comparing the plans."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import qt
from slicer.i18n import tr as _

import slicer
from energyseg import InputError
from energyseg.core.volume import Array
from energyseg.liver.planning import Cut, Plan, Wedge
from energyseg.liver.planning.plan import HEIGHT_LIMITS_CM, WEIGHT_LIMITS_KG
from EnergySegLib.scene import nodes
from EnergySegLib.text import translate_core_text
from EnergySegLib.ui.job_bar import ERROR_STYLE
from EnergySegLib.ui.widgets import make_column, make_label, make_row, show_text, update_button
from LiverCADLib.scene import display, overlays
from LiverCADLib.scene.markers import PointList
from LiverCADLib.scene.plans import (
    PLANS_ATTRIBUTE,
    PlanEntry,
    PlanRecord,
    get_plan_points,
    replace_plan_points,
)
from LiverCADLib.ui import plan_summary
from LiverCADLib.ui.context import TabContext
from LiverCADLib.ui.plan_regions import RegionList, SegmentBoxes, set_value_silently
from LiverCADLib.ui.table import Table
from LiverCADLib.worker.payloads import Overlay

MAX_PLAN_ROWS, MAX_LESION_ROWS = 4, 6


class PlanTab:
    def __init__(self, context: TabContext) -> None:
        self._context, panel, placement = context, context.panel, context.placement
        self._plans = PlanRecord()
        self._is_refreshing = False
        # The findings for which the worker is prepared, and the plan that `name` shows.
        self._prepared_key: Any = None
        self._shown_name: Any = None
        self.table = Table(
            panel, plan_summary.get_plan_tooltips(), 0, MAX_PLAN_ROWS, self._on_selected
        )
        self.table.widget.setSelectionMode(qt.QAbstractItemView.SingleSelection)
        self.name = qt.QLineEdit()
        self.name.toolTip = _("The selected plan's name")
        panel.connect(self.name, "editingFinished()", self._on_renamed)
        self.new_button = panel.make_button(_("New"), lambda: self._add_plan(is_copy=False))
        self.copy_button = panel.make_button(_("Copy"), lambda: self._add_plan(is_copy=True))
        self.delete_button = panel.make_button(_("Delete"), self._on_delete)
        self.boxes = SegmentBoxes(context, self._edit_plan)
        self.lesions = Table(
            panel, plan_summary.get_margin_tooltips(), 3, MAX_LESION_ROWS, self._on_lesion_selected
        )
        self.wedge_button = panel.make_button(_("Add wedge"), self._on_wedge)
        self.territory_button = placement.make_button(
            _("Add territory"),
            _("Click a portal branch where it is to be divided."),
            1,
            self._on_territory,
        )
        prompt = _("Click two points of the cut on one slice, and a third on another slice.")
        self.cut_button = placement.make_button(_("Add cut"), prompt, 3, self._on_cut)
        self.regions = RegionList(context, self._edit_plan)
        self.handles = PointList(_("Plan points"))
        self.weight = self._make_body_box("weight_kg", WEIGHT_LIMITS_KG, _("Weight"), "kg")
        self.height = self._make_body_box("height_cm", HEIGHT_LIMITS_CM, _("Height"), "cm")
        self.headline, self.details = make_label(), make_label()
        self.legend = qt.QLabel(plan_summary.format_legend())
        self.legend.wordWrap = True
        self.export_button = panel.make_button(_("Export STL..."), self._on_export)
        self.widget = make_column(
            self.table.widget,
            make_row(self.name, self.new_button, self.copy_button, self.delete_button),
            self.boxes.widget,
            self.lesions.widget,
            make_row(self.wedge_button, self.territory_button, self.cut_button),
            self.regions.widget,
            make_row(self.weight, self.height, self.export_button),
            self.headline,
            self.details,
            self.legend,
        )

    def exit(self) -> None:
        self.handles.clear()

    def deselect(self) -> None:
        self.lesions.set_rows({})

    def refresh(self) -> None:
        if self._is_refreshing:
            return
        self._is_refreshing = True
        try:
            error = self._read_plans()
            self.widget.enabled = not error
            self._request_evaluation(is_possible=not error)
            self._show_controls()
            self._show_figures(error)
        finally:
            self._is_refreshing = False

    @property
    def _entry(self) -> PlanEntry:
        """Without any stored plan, the empty first one."""
        plans = self._plans
        return (
            plans.entries[plans.selected_index]
            if plans.entries
            else PlanEntry(Plan(plans.make_unique_name()))
        )

    def _make_body_box(
        self, field: str, limits: tuple[float, float], caption: str, unit: str
    ) -> Any:
        """The value below the valid range stands for None."""
        box = qt.QDoubleSpinBox()
        box.keyboardTracking, box.decimals, box.suffix = False, 0, f" {unit}"
        box.setRange(limits[0] - 1, limits[1])
        box.specialValueText = f"{caption} ({unit})"
        box.toolTip = _("To relate the remnant to body weight and to the standard liver volume.")

        def on_changed(value: float) -> None:
            values: dict[str, Any] = {field: value if value >= limits[0] else None}

            def change(plans: PlanRecord) -> None:
                for index, plan in enumerate(plans.plans or [self._entry.plan]):
                    plans.set_plan(index, replace(plan, **values))

            self._edit_plans(change)

        self._context.panel.connect(box, "valueChanged(double)", on_changed, True)
        return box

    def _read_plans(self) -> str:
        """Return why there are none, or an empty string."""
        self._plans = PlanRecord()
        if self._context.error:
            return self._context.error
        try:
            self._plans = PlanRecord.from_node(self._context.node)
        except InputError as error:
            return str(error)
        return ""

    def _request_evaluation(self, is_possible: bool) -> None:
        """The worker is prepared when the tab opens, so that the first change is live too."""
        context, node, key, findings_key = self._context, self._context.node, None, None
        if is_possible and context.record and context.is_measured:
            findings_key = node.GetID(), context.record.checksum
            is_unprepared = context.is_shown(self.widget) and findings_key != self._prepared_key
            if is_unprepared or self._plans.list_outdated(context.record.checksum):
                key = findings_key, node.GetAttribute(PLANS_ATTRIBUTE)
        context.background.request(
            "plans",
            key,
            lambda: context.logic.start_update_plans(node),
            lambda _plans: setattr(self, "_prepared_key", findings_key),
        )

    def _show_controls(self) -> None:
        context, plan = self._context, self._entry.plan
        if self._shown_name != (context.node, plan.name):  # else the user may be typing
            self._shown_name, self.name.text = (context.node, plan.name), plan.name
        self.boxes.show(plan)
        self.regions.show(plan)
        for box, value in ((self.weight, plan.weight_kg), (self.height, plan.height_cm)):
            set_value_silently(box, box.minimum if value is None else round(value))
        labels = [f"T{index + 1}" for index in range(len(plan.territories))]
        labels += [f"C{n}" for n, cut in enumerate(plan.cuts, 1) for _point in cut.points_ras]
        is_shown = context.is_shown(self.widget)
        self.handles.set_points(get_plan_points(plan), labels if is_shown else [])
        event = slicer.vtkMRMLMarkupsNode.PointModifiedEvent
        context.panel.observe("plan points", self.handles.node, [event], self._on_dragged)
        selection_error = "" if self.lesions.selected_keys else _("Select lesions in the table.")
        busy = context.bar.busy_notice
        for button, error, tooltip in (
            (self.wedge_button, selection_error, _("One specimen around the selected lesions.")),
            (self.territory_button, busy, _("The liver that a portal branch supplies.")),
            (self.cut_button, busy, _("A plane through three points, which you can drag.")),
            (self.export_button, busy, _("Meshes of the liver, lesions, veins and all plans.")),
        ):
            update_button(button, error, tooltip)

    def _show_figures(self, error: str) -> None:
        context, entry = self._context, self._entry
        entries = self._plans.entries or [entry]
        self.table.set_rows(
            {str(n): plan_summary.format_plan_row(e) for n, e in enumerate(entries)}
        )
        self.table.select(str(self._plans.selected_index))
        summary = None if entry.plan.is_empty else entry.summary
        record = context.record
        self.lesions.set_rows(plan_summary.format_margin_rows(record, summary) if record else {})
        hint = _("Tick what is to be resected, or add a wedge, a territory or a cut.")
        first, *lines = summary.format_lines() if summary else [error or entry.error or hint]
        show_text(self.headline, translate_core_text(first))
        show_text(self.details, "\n".join(map(translate_core_text, lines)))
        self.legend.visible = summary is not None
        styles = ["font-weight: bold"] if summary else []
        if entry.error or (summary and summary.tumour_left_ml):
            styles.append(ERROR_STYLE)
        self.headline.styleSheet = "; ".join(styles)
        # Outdated figures are greyed out.
        is_current = record and context.is_measured and entry.checksum == record.checksum
        self.headline.enabled = self.details.enabled = bool(is_current or not summary)

    def _edit_plans(self, change: Callable[[PlanRecord], None]) -> None:
        context = self._context
        if self._read_plans():
            return

        def store() -> None:
            change(self._plans)
            self._plans.write_to(context.node)

        context.bar.try_call(store)
        context.panel.refresh()

    def _edit_plan(self, change: Callable[[Plan], Plan]) -> None:
        self._context.placement.cancel()
        overlays.set_visible(self._context.node, Overlay.PLAN, True)
        self._edit_plans(
            lambda plans: plans.set_plan(plans.selected_index, change(self._entry.plan))
        )

    def _on_selected(self) -> None:
        key = self.table.selected_key
        if not self._is_refreshing and key and int(key) != self._plans.selected_index:
            self._context.placement.cancel()
            self._edit_plans(lambda plans: plans.select(int(key)))

    def _on_renamed(self) -> None:
        if (name := self.name.text.strip()) != self._entry.plan.name:
            self._shown_name = None
            self._edit_plan(lambda plan: replace(plan, name=name))

    def _add_plan(self, is_copy: bool) -> None:
        def change(plans: PlanRecord) -> None:
            plan = self._entry.plan
            plans.set_plan(plans.selected_index, plan)  # the first plan may not be stored yet
            source = plan if is_copy else Plan(weight_kg=plan.weight_kg, height_cm=plan.height_cm)
            plans.set_plan(len(plans.entries), replace(source, name=plans.make_unique_name()))
            plans.select(len(plans.entries) - 1)

        self._context.placement.cancel()
        self._edit_plans(change)

    def _on_delete(self) -> None:
        plan = self._entry.plan
        question = _("Delete {name}?").format(name=plan.name)
        if self._plans.entries and (plan.is_empty or slicer.util.confirmOkCancelDisplay(question)):
            self._context.placement.cancel()
            self._prepared_key = None  # also without a plan, the next job updates the segments
            self._edit_plans(lambda plans: plans.remove(plans.selected_index))

    def _on_lesion_selected(self) -> None:
        record = self._context.record
        if record and (lesion := record.lesions.get(self.lesions.selected_key)):
            display.move_slices_to(display.get_lesion_centre(lesion))
        self.refresh()

    def _on_wedge(self) -> None:
        entries = self._context.record.entries if self._context.record else {}
        wedge = Wedge(tuple(entries[key].number for key in self.lesions.selected_keys))
        self._edit_plan(lambda plan: replace(plan, wedges=(*plan.wedges, wedge)))

    def _on_territory(self, points: Array) -> None:
        self._edit_plan_if_valid(
            lambda plan: replace(plan, territories=(*plan.territories, *points))
        )

    def _on_cut(self, points: Array) -> None:
        self._edit_plan_if_valid(lambda plan: replace(plan, cuts=(*plan.cuts, Cut(tuple(points)))))

    def _edit_plan_if_valid(self, change: Callable[[Plan], Plan]) -> None:
        """Keep the change only if it can be evaluated, so that no click invalidates a plan."""
        context = self._context
        context.bar.run(
            lambda: context.logic.start_set_plan(context.node, change(self._entry.plan)),
            lambda _summary: None,
        )

    def _on_dragged(self) -> None:
        if not self._is_refreshing:
            with suppress(InputError):  # the points of a cut are collinear for a moment
                plan = replace_plan_points(self._entry.plan, nodes.read_points(self.handles.node))
                self._edit_plan(lambda _plan: plan)

    def _on_export(self) -> None:
        context, title = self._context, _("Directory for the meshes")
        if directory := qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), title):
            message = _("Saved the meshes in {directory}.").format(directory=directory)
            start = partial(context.logic.start_export_meshes, context.node, directory)
            context.bar.run(start, lambda _value: context.bar.show_message(message))
