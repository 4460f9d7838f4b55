"""The tab for reviewing and correcting the lesions."""

from typing import Any

from slicer.i18n import tr as _

import slicer
from energyseg import Volume
from energyseg.core.volume import Array
from EnergySegLib.scene.versions import get_version
from EnergySegLib.ui.options_form import Toggle
from EnergySegLib.ui.widgets import make_column, make_label, make_row, update_button
from LiverCADLib.scene import display
from LiverCADLib.scene.markers import DiameterLines
from LiverCADLib.scene.phase_views import PhaseViews
from LiverCADLib.scene.record import FindingsRecord, LesionEntry, Review
from LiverCADLib.scene.sources import SCAN_ROLE
from LiverCADLib.scene.versions import get_source_nodes
from LiverCADLib.ui.context import TabContext
from LiverCADLib.ui.diagnosis import DiagnosisView
from LiverCADLib.ui.lesion_table import format_row, get_column_tooltips
from LiverCADLib.ui.summary import format_summary
from LiverCADLib.ui.table import Table

MAX_ROW_COUNT = 7


class ReviewTab:
    def __init__(self, context: TabContext) -> None:
        self._context, self.findings = context, context.findings
        panel, placement = context.panel, context.placement
        self.summary = make_label()
        self.table = Table(panel, get_column_tooltips(), 1, MAX_ROW_COUNT, self._on_lesion_selected)
        self.diameters, self.phase_views = DiameterLines(), PhaseViews()
        # The aligned phases, and the version of the findings' scans that they are from.
        self._aligned: tuple[Any, list[Volume]] = None, []
        self._is_zoomed = False
        make_button = panel.make_button
        self.accept_button = make_button(_("Accept"), lambda: self._on_review(Review.ACCEPTED))
        self.reject_button = make_button(_("Reject"), lambda: self._on_review(Review.REJECTED))
        self.edit_button = make_button(_("Edit"), self._on_edit)
        self.add_button = placement.make_button(
            _("Add lesion"),
            _("Click one edge of the lesion, and then the opposite edge."),
            2,
            self._on_add,
        )
        self.split_button = placement.make_button(
            _("Split"),
            _("Click in one part of the lesion, and then in the other."),
            2,
            self._on_split,
        )
        self.merge_button = make_button(_("Merge"), self._on_merge)
        self.compare = Toggle(panel, _("Show the phases side by side"), True)
        panel.fields["compare_phases"] = self.compare
        self.diagnosis = DiagnosisView(panel, self._on_sign_corrected, self._on_diagnosis_edited)
        self.widget = make_column(
            self.summary,
            self.table.widget,
            make_row(self.accept_button, self.reject_button, self.edit_button),
            make_row(self.add_button, self.split_button, self.merge_button),
            self.compare.widget,
            self.diagnosis.widget,
        )
        scene = slicer.mrmlScene
        events = scene.StartCloseEvent, scene.StartImportEvent
        panel.observe("phase views", scene, events, self.phase_views.restore)

    def exit(self) -> None:
        self.diameters.show(None)
        self.phase_views.restore()

    def deselect(self) -> None:
        self._is_zoomed, self._aligned = False, (None, [])
        self.phase_views.restore()
        self.table.set_rows({})

    def refresh(self) -> None:
        context, record, rows = self._context, self._context.record, {}
        self.summary.text = context.error
        if record:
            lines = [format_summary(record)]
            if not context.is_measured:
                lines.append(_("These measurements may predate the latest edits."))
            self.summary.text = "\n".join(lines)
            for key, lesion in record.lesions.items():
                if context.node.GetSegmentation().GetSegment(key):
                    rows[key] = format_row(record.entries[key], lesion)
        self.table.set_rows(rows)
        selected = self._get_selected_entry()
        segment = selected and context.node.GetSegmentation().GetSegment(self.table.selected_key)
        self.diagnosis.show(segment.GetName() if segment else "", selected)
        self.compare.widget.visible = bool(record and len(record.phases) > 1)
        self._update_views(selected)

        keys = self.table.selected_keys
        any_error = context.error or ("" if keys else _("Select a lesion in the table."))
        one_error = any_error or ("" if selected else _("Select only one lesion."))
        many_error = "" if len(keys) > 1 else _("Select two or more lesions, with Ctrl+click.")
        for button, error, tooltip in (
            (self.accept_button, any_error, _("Confirm this lesion and go to the next.")),
            (self.reject_button, any_error, _("Hide this lesion and do not count it.")),
            (self.edit_button, one_error, _("Open this lesion in the Segment Editor.")),
            (self.add_button, context.job_error, _("Click both ends of a line across it.")),
            (self.split_button, context.job_error or one_error, _("Click in each of two parts.")),
            (self.merge_button, context.job_error or many_error, _("Count them as one lesion.")),
        ):
            update_button(button, error, tooltip)

    def _get_selected_entry(self) -> LesionEntry | None:
        record = self._context.record
        return record.entries.get(self.table.selected_key) if record else None

    def _update_views(self, selected: LesionEntry | None) -> None:
        context, node = self._context, self._context.node
        is_shown = context.is_shown(self.widget)
        self.diameters.show(selected.lesion if selected and is_shown else None)
        phases = context.record.phases if context.record else []
        version = None
        if self._is_zoomed and is_shown and self.compare.widget.checked and len(phases) > 1:
            version = node.GetID(), list(map(get_version, get_source_nodes(node)))
        is_aligned = version is not None and version == self._aligned[0]
        context.background.request(
            "phases",
            None if is_aligned else version,
            lambda: context.logic.start_resample_phases(node),
            lambda volumes: setattr(self, "_aligned", (version, volumes)),
        )
        was_shown = self.phase_views.is_shown
        if is_aligned:
            self.phase_views.show(node.GetNodeReference(SCAN_ROLE), phases, self._aligned[1])
        else:
            self.phase_views.restore()
        if self._is_zoomed and not is_shown and context.panel.is_active:  # another tab is open
            self._is_zoomed = False
            display.zoom_to_liver(node)
            if selected and selected.lesion:
                display.move_slices_to(display.get_lesion_centre(selected.lesion))
        elif was_shown != self.phase_views.is_shown and selected and selected.lesion:
            display.zoom_to_lesion(selected.lesion)

    def _on_lesion_selected(self) -> None:
        if (selected := self._get_selected_entry()) and selected.lesion:
            self._is_zoomed = True
            display.zoom_to_lesion(selected.lesion)
        self._context.panel.refresh()

    def _on_review(self, verdict: Review) -> None:
        context = self._context
        for key in self.table.selected_keys:
            context.logic.review(context.node, key, verdict)
        self.table.select(FindingsRecord.from_node(context.node).next_open_id)
        context.panel.refresh()

    def _on_sign_corrected(self, name: str, value: Any) -> None:
        self._context.logic.set_signs(self._context.node, self.table.selected_key, {name: value})
        self._context.panel.refresh()

    def _on_diagnosis_edited(self, text: str) -> None:
        self._context.logic.set_known_diagnosis(self._context.node, self.table.selected_key, text)

    def _on_edit(self) -> None:
        self._context.open_editor(self._context.node, self.table.selected_key)

    def _on_add(self, points: Array) -> None:
        context = self._context
        context.bar.run(lambda: context.logic.start_add_lesion(context.node, points), self._select)

    def _on_split(self, points: Array) -> None:
        context, key = self._context, self.table.selected_key
        context.bar.run(
            lambda: context.logic.start_split_lesion(context.node, key, points),
            lambda keys: self._select(keys[-1]),
        )

    def _on_merge(self) -> None:
        context, keys = self._context, self.table.selected_keys
        context.bar.run(
            lambda: context.logic.start_merge_lesions(context.node, *keys), self._select
        )

    def _select(self, segment_id: str) -> None:
        self._context.panel.refresh()
        self.table.select(segment_id)
