"""The controls for the regions of one plan."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import qt
from slicer.i18n import tr as _

from energyseg.core.volume import Array
from energyseg.liver.planning import HEPATECTOMIES, PART_NAMES, Cut, Plan, Wedge
from energyseg.liver.planning.plan import MAX_MARGIN_MM, format_lesions
from EnergySegLib.text import translate_core_text
from EnergySegLib.ui.widgets import Widget, make_column, make_label, make_row
from LiverCADLib.ui.context import TabContext

# Receives a function that returns the changed plan.
PlanEditor = Callable[[Callable[[Plan], Plan]], None]


def set_value_silently(box: Widget, value: float) -> None:
    """Leave a spin box that already has the value, because the user may be typing in it."""
    if box.value != value:
        box.blockSignals(True)
        box.value = value
        box.blockSignals(False)


class SegmentBoxes:
    """Check boxes for the named hepatectomies and for single segments."""

    def __init__(self, context: TabContext, edit_plan: PlanEditor) -> None:
        self._edit_plan = edit_plan
        named, segments = qt.QWidget(), qt.QWidget()
        grid, row = qt.QGridLayout(named), qt.QHBoxLayout(segments)
        self.hepatectomies, self.segments = {}, {}
        for index, (name, parts) in enumerate(HEPATECTOMIES.items()):
            box = self.hepatectomies[name] = qt.QCheckBox(translate_core_text(name.capitalize()))
            box.toolTip = ", ".join(parts)
            grid.addWidget(box, index // 2, index % 2)
        for name in PART_NAMES:
            self.segments[name] = qt.QCheckBox(name)
            row.addWidget(self.segments[name])
        for layout in (grid, row):
            layout.setContentsMargins(0, 0, 0, 0)
            layout.setSpacing(0)
        for field, boxes in (("hepatectomies", self.hepatectomies), ("segments", self.segments)):
            for name, box in boxes.items():
                context.panel.connect(
                    box, "clicked(bool)", partial(self._toggle, field, name), True
                )
        self.widget = make_column(named, segments)

    def show(self, plan: Plan) -> None:
        for name, box in self.hepatectomies.items():
            box.checked = name in plan.hepatectomies
        covered = Plan(hepatectomies=plan.hepatectomies).parts
        for name, box in self.segments.items():
            box.checked, box.enabled = name in plan.parts, name not in covered

    def _toggle(self, field: str, name: str, is_checked: bool) -> None:
        def change(plan: Plan) -> Plan:
            others = [other for other in getattr(plan, field) if other != name]
            values: dict[str, Any] = {field: [*others, name] if is_checked else others}
            return replace(plan, **values)

        self._edit_plan(change)


class RegionRow:
    """A wedge, a territory or a cut: item `index` of the plan's `field`."""

    def __init__(self, context: TabContext, edit_plan: PlanEditor) -> None:
        self._edit_plan, self.field, self.index = edit_plan, "", 0
        panel = context.panel
        self.label, self.margin = make_label(), qt.QDoubleSpinBox()
        self.margin.keyboardTracking, self.margin.decimals = False, 1
        self.margin.setRange(0, MAX_MARGIN_MM)
        self.margin.suffix, self.margin.toolTip = " mm", _("The margin around the lesions")
        panel.connect(self.margin, "valueChanged(double)", self._on_margin_changed, True)
        self.flip_button = panel.make_button(_("Flip"), self._on_flip, _("Resect the other side."))
        self.bend_button = context.placement.make_button(
            _("Bend"), _("Click one more point through which the cut passes."), 1, self._on_bend
        )
        self.remove_button = panel.make_button(_("Remove"), lambda: self._change(lambda _item: []))
        self.widget = make_row(
            self.label, self.margin, self.flip_button, self.bend_button, self.remove_button
        )
        self.widget.layout().setStretch(0, 1)

    def show(self, field: str, index: int, item: Any) -> None:
        self.field, self.index = field, index
        self.margin.visible = isinstance(item, Wedge)
        self.flip_button.visible = self.bend_button.visible = isinstance(item, Cut)
        if isinstance(item, Wedge):
            set_value_silently(self.margin, item.margin_mm)
            self.label.text = _("Wedge of {lesions}").format(lesions=format_lesions(item.lesions))
        else:
            text = _("Cut C{number}") if isinstance(item, Cut) else _("Territory T{number}")
            self.label.text = text.format(number=index + 1)

    def _change(self, get_items: Callable[[Any], list[Any]]) -> None:
        def change(plan: Plan) -> Plan:
            items = list(getattr(plan, self.field))
            items[self.index : self.index + 1] = get_items(items[self.index])
            values: dict[str, Any] = {self.field: items}
            return replace(plan, **values)

        self._edit_plan(change)

    def _on_margin_changed(self, margin_mm: float) -> None:
        self._change(lambda wedge: [replace(wedge, margin_mm=margin_mm)])

    def _on_flip(self) -> None:
        self._change(lambda cut: [replace(cut, flip=not cut.flip)])

    def _on_bend(self, points: Array) -> None:
        self._change(lambda cut: [replace(cut, points_ras=[*cut.points_ras, *points])])


class RegionList:
    def __init__(self, context: TabContext, edit_plan: PlanEditor) -> None:
        self._make_row = partial(RegionRow, context, edit_plan)
        self.rows: list[RegionRow] = []
        self.widget = make_column()

    def show(self, plan: Plan) -> None:
        fields = "wedges", "territories", "cuts"
        items = [(field, *pair) for field in fields for pair in enumerate(getattr(plan, field))]
        while len(self.rows) < len(items):
            self.rows.append(self._make_row())
            self.widget.layout().addWidget(self.rows[-1].widget)
        for index, row in enumerate(self.rows):
            row.widget.visible = index < len(items)
            if index < len(items):
                row.show(*items[index])
        self.widget.visible = bool(items)
