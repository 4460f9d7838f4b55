"""The tab that compares the findings of several time points, and corrects the result."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
import qt
from slicer.i18n import tr as _

import slicer
from energyseg import InputError
from energyseg.liver.follow_up import FollowUp, Track
from energyseg.liver.follow_up.outputs import REPORT_HTML
from energyseg.liver.follow_up.result import SCOPE_NOTE, Corrections
from EnergySegLib.scene.nodes import Node
from EnergySegLib.text import translate_core_text
from EnergySegLib.ui.widgets import (
    Widget,
    make_column,
    make_form,
    make_label,
    make_row,
    show_text,
    update_button,
)
from LiverCADLib.follow_up.logic import FollowUpLogic
from LiverCADLib.follow_up.record import FollowUpRecord
from LiverCADLib.follow_up.views import LinkedViews, Side
from LiverCADLib.scene import display
from LiverCADLib.scene.markers import PointList
from LiverCADLib.scene.sources import get_scan_node
from LiverCADLib.ui.context import TabContext, choose_output_directory, make_findings_picker
from LiverCADLib.ui.table import Row, Table

PICKER_COUNT, MAX_ROW_COUNT = 6, 8
ROLE_COLOURS = {"target": (0.7, 0.82, 1.0), "new": (1.0, 0.7, 0.66), "equivocal": (1.0, 0.9, 0.6)}
# In the order of the menu.
NON_TARGET_DECISIONS = (None, True, False)
ARROW = " \N{RIGHTWARDS ARROW} "


class FollowUpTab:
    """`numbers` are the labels of the panel's current findings, which the views hide."""

    def __init__(self, context: TabContext, numbers: PointList) -> None:
        panel = context.panel
        self._context, self._numbers = context, numbers
        self._logic = FollowUpLogic(context.logic.worker)
        self._record: FollowUpRecord | None = None
        self._selected_nodes: list[Node] = []
        self._current_findings: Node = None
        self.views = LinkedViews(panel)
        scene = slicer.mrmlScene
        events = scene.StartCloseEvent, scene.StartImportEvent
        panel.observe("follow-up scene", scene, events, self.exit)

        self.pickers = [make_findings_picker(panel) for _n in range(PICKER_COUNT)]
        for number, picker in enumerate(self.pickers, 1):
            panel.fields[f"follow_up.time_point{number}"] = picker
        self.dates = qt.QLineEdit()
        self.dates.placeholderText = _("From DICOM, or 2024-03-15, 2024-06-01")
        self.ignore_identifiers = qt.QCheckBox(_("Accept differing DICOM identifiers"))
        self.compare_button = panel.make_button(_("Compare"), self._on_compare)
        self.summary, self.warnings = make_label(), make_label()
        tooltips = {
            _("Track"): _("One lesion over time."),
            _("Role"): _("Equivocal, benign and excluded tracks do not affect the response."),
            _("Diameter, mm"): _("The longest axial diameter; the sum for several parts."),
            _("Event"): _("At the last time point."),
            _("Volume"): _("The change since the first observation."),
        }
        self.table = Table(panel, tooltips, 2, MAX_ROW_COUNT, self._on_track_selected)
        self.side_by_side = qt.QCheckBox(_("Side by side:"))
        self.pair_menu, self.lesion_menu, self.non_targets = (qt.QComboBox() for _n in range(3))
        for text in (_("Automatic"), _("Unequivocal progression"), _("No progression")):
            self.non_targets.addItem(text)
        panel.connect(self.side_by_side, "clicked()", self._update_views)
        panel.connect(self.pair_menu, "currentIndexChanged(int)", self._update_views)
        panel.connect(self.non_targets, "currentIndexChanged(int)", self._on_non_targets)
        self.target_button = self._make_correction_button(_("Target"), self._toggle_target)
        self.confirm_button, self.exclude_button = (
            self._make_correction_button(text, partial(self._set_counted, is_counted))
            for text, is_counted in ((_("Confirm"), True), (_("Exclude"), False))
        )
        self.join_button = self._make_correction_button(_("Join"), self._join_tracks)
        self.separate_button = self._make_correction_button(_("Separate"), self._separate_lesion)
        self.reset_button = self._make_correction_button(
            _("Reset corrections"), lambda result: replace(result, corrections=Corrections())
        )
        self.export_button = panel.make_button(_("Export follow-up..."), self._on_export)
        self._results = make_column(
            self.table.widget,
            make_row(self.side_by_side, self.pair_menu),
            make_row(
                self.target_button, self.confirm_button, self.exclude_button, self.join_button
            ),
            make_row(self.lesion_menu, self.separate_button),
            make_form((_("Non-targets:"), self.non_targets))[0],
            make_row(self.reset_button, self.export_button),
        )
        inputs, _layout = make_form(
            (_("Oldest first:"), make_column(*(picker.widget for picker in self.pickers))),
            (_("Dates:"), self.dates),
        )
        self.widget = make_column(
            *(inputs, self.ignore_identifiers, self.compare_button),
            *(self.summary, self._results, self.warnings),
        )

    def exit(self) -> None:
        self.side_by_side.checked = False
        self.views.restore()

    def refresh(self) -> None:
        context = self._context
        has_other_findings = context.node is not self._current_findings
        self._current_findings = context.node
        is_requested = self.side_by_side.checked and context.is_shown(self.widget)
        if self.views.is_shown and (has_other_findings or not is_requested):
            self.exit()
            if has_other_findings and context.record:
                context.bar.try_call(lambda: display.show_findings(context.node))
        if not context.is_shown(self.widget):
            return
        nodes, error = self._get_nodes(), ""
        try:
            record = FollowUpRecord.from_node(nodes[-1]) if nodes else None
        except InputError as reason:
            record, error = None, str(reason)
        self._record = record = record if record and record.nodes == nodes else None
        if nodes != self._selected_nodes:
            self._selected_nodes = nodes
            self._load_inputs()
        last_index = max((n for n, picker in enumerate(self.pickers) if picker.node), default=0)
        for index, picker in enumerate(self.pickers):
            picker.widget.visible = index <= last_index + 1
        hint = (
            _("Analyse each examination, and choose its findings here.") if len(nodes) < 2 else ""
        )
        tooltip = _("Match the lesions. Corrections of an earlier comparison are kept.")
        update_button(self.compare_button, hint or context.bar.busy_notice, tooltip)
        show_text(self.summary, _format_summary(record) if record else error or hint)
        warnings = record.result.list_warnings() if record else []
        show_text(self.warnings, "\n".join(map(translate_core_text, warnings)))
        self._results.visible = record is not None
        tracks = record.result.tracks if record else ()
        self.table.set_rows({str(track.number): _format_row(track) for track in tracks})
        if record:
            self._update_controls(record.result)

    def _get_nodes(self) -> list[Node]:
        return [picker.node for picker in self.pickers if picker.node]

    def _get_selected_tracks(self) -> list[Track]:
        record = self._record
        return [record.result.get_track(int(n)) for n in self.table.selected_keys] if record else []

    def _list_pairs(self) -> list[tuple[int, int]]:
        """Return the indices of the time points that the views can show, the default first."""
        last = len(self._selected_nodes) - 1
        return [(0, last), *((n - 1, n) for n in range(last, 0, -1) if last > 1)]

    def _load_inputs(self) -> None:
        """Show the dates of the chosen time points; those of others may be another patient's."""
        self.exit()
        nodes, record = self._selected_nodes, self._record
        self.dates.text = ", ".join(record.dates) if record else ""
        self.ignore_identifiers.checked = bool(record and record.ignore_identifiers)
        text = _("Scans {first} and {second}")
        pairs = self._list_pairs() if len(nodes) > 1 else []
        _set_items(self.pair_menu, [text.format(first=a + 1, second=b + 1) for a, b in pairs])

    def _update_controls(self, result: FollowUp) -> None:
        tracks, busy = self._get_selected_tracks(), self._context.bar.busy_notice
        one_error = busy or ("" if len(tracks) == 1 else _("Select one track."))
        keys = tracks[0].keys if len(tracks) == 1 else ()
        text = _("Scan {time}, lesion {number}")
        _set_items(self.lesion_menu, [text.format(time=t, number=n) for t, n in keys])
        self.lesion_menu.enabled = len(keys) > 1
        for button, error, tooltip in (
            (self.target_button, one_error, _("Add this track to the targets, or remove it.")),
            (self.confirm_button, one_error, _("Count this track as tumour.")),
            (self.exclude_button, one_error, _("Leave this track out of the response.")),
            (
                self.join_button,
                busy or ("" if len(tracks) > 1 else _("Select several tracks with Ctrl.")),
                _("These tracks are one lesion."),
            ),
            (
                self.separate_button,
                one_error or ("" if len(keys) > 1 else _("This track has only one lesion.")),
                _("The lesion in the menu does not belong to this track."),
            ),
            (self.reset_button, busy, _("Restore the automatic matches, targets and roles.")),
            (self.export_button, busy, _("Save the report, the tables and the label maps.")),
        ):
            update_button(button, error, tooltip)
        decision = result.corrections.non_target_progression
        self.non_targets.enabled = not busy
        self.non_targets.blockSignals(True)
        self.non_targets.currentIndex = NON_TARGET_DECISIONS.index(decision)
        self.non_targets.blockSignals(False)

    def _on_compare(self) -> None:
        dates, ignore = self.dates.text.replace(",", " ").split(), self.ignore_identifiers.checked
        self.exit()
        start = partial(self._logic.start_follow_up, self._get_nodes(), dates, ignore)
        self._context.bar.run(start, lambda _result: None)

    def _on_export(self) -> None:
        bar, title = self._context.bar, _("Directory for the follow-up")
        question = _("This directory already has a follow-up. Replace it?")
        if not (directory := choose_output_directory(title, REPORT_HTML, question)):
            return
        self.exit()
        message = _("Saved {report} and the tables.").format(report=Path(directory, REPORT_HTML))
        start = partial(self._logic.start_export_follow_up, self._get_nodes()[-1], directory)
        bar.run(start, lambda _result: bar.show_message(message))

    def _on_track_selected(self) -> None:
        if self._record:
            self._update_controls(self._record.result)
            self.side_by_side.checked = bool(self.table.selected_keys)
            self._update_views()

    def _update_views(self) -> None:
        record = self._record
        if not (record and record.result.tracks and self.side_by_side.checked):
            self.exit()
            return
        track = (self._get_selected_tracks() or record.result.tracks)[0]
        field_mm = display.compute_lesion_field_mm(max(track.diameters_mm))

        def make_side(index: int) -> Side:
            node, part = record.nodes[index], track.observations[index]
            centre = display.get_lesion_centre(part[0].lesion) if part else None
            r, a, s = np.array(track.positions_ras[index] if centre is None else centre).tolist()
            return Side(get_scan_node(node), [node, record.get_second_look(index)], (r, a, s))

        pair, hidden = self._list_pairs()[self.pair_menu.currentIndex], [self._numbers.node]
        self._context.bar.try_call(
            lambda: self.views.show(list(map(make_side, pair)), field_mm, hidden)
        )

    def _make_correction_button(self, text: str, correct: Callable[[FollowUp], FollowUp]) -> Widget:
        return self._context.panel.make_button(text, partial(self._apply_correction, correct))

    def _apply_correction(self, correct: Callable[[FollowUp], FollowUp]) -> None:
        record, bar, tracks = self._record, self._context.bar, self._get_selected_tracks()
        if record is None:
            return
        bar.show_message("")
        if corrected := bar.try_call(lambda: correct(record.result)):
            self._logic.set_follow_up(record.nodes[-1], corrected)
            self.refresh()
            # A match renumbers the tracks.
            for track in corrected.tracks:
                if tracks and tracks[0].first.key in track.keys:
                    self.table.select(str(track.number))

    def _on_non_targets(self) -> None:
        decision = NON_TARGET_DECISIONS[self.non_targets.currentIndex]
        self._apply_correction(lambda result: result.set_non_target_progression(decision))

    def _toggle_target(self, result: FollowUp) -> FollowUp:
        targets = {track.number for track in result.tracks if track.is_target}
        return result.set_targets(targets ^ {int(self.table.selected_key)})

    def _set_counted(self, is_counted: bool, result: FollowUp) -> FollowUp:
        return result.set_counted(int(self.table.selected_key), is_counted)

    def _join_tracks(self, result: FollowUp) -> FollowUp:
        return result.join_tracks(map(int, self.table.selected_keys))

    def _separate_lesion(self, result: FollowUp) -> FollowUp:
        track = result.get_track(int(self.table.selected_key))
        return result.separate_lesion(*track.keys[self.lesion_menu.currentIndex])


def _set_items(menu: Widget, texts: list[str]) -> None:
    if texts != [menu.itemText(index) for index in range(menu.count)]:
        menu.blockSignals(True)
        menu.clear()
        for text in texts:
            menu.addItem(text)
        menu.blockSignals(False)


def _format_row(track: Track) -> Row:
    diameters = ARROW.join(f"{mm:.0f}" if mm else "\N{EN DASH}" for mm in track.diameters_mm)
    change = track.volume_change_percent
    role, event = map(translate_core_text, (track.role, track.events[-1]))
    texts = [
        str(track.number),
        role,
        diameters,
        event,
        "" if change is None else f"{change:+z.0f}%",
    ]
    return texts, {1: ROLE_COLOURS[track.role]} if track.role in ROLE_COLOURS else {}


def _format_summary(record: FollowUpRecord) -> str:
    lines = [_("The findings have changed. Compare again.")] if record.is_outdated else []
    lines += map(translate_core_text, [*record.result.format_responses(), SCOPE_NOTE])
    return "\n".join(lines)
