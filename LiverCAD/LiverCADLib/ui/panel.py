"""The LiverCAD panel."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import qt
import vtk
from slicer.i18n import tr as _

import slicer
from energyseg import liver
from energyseg.liver.options import PHASES
from energyseg.methods.options import parse_options
from EnergySegLib.scene.editor import get_editor_node
from EnergySegLib.scene.nodes import SEGMENTATION, VOLUME, Node, get_volume_error
from EnergySegLib.scene.versions import CHANGE_EVENTS, get_segment_versions
from EnergySegLib.ui.job_bar import JobBar
from EnergySegLib.ui.options_form import OptionsForm
from EnergySegLib.ui.panel import Panel
from EnergySegLib.ui.pickers import NodePicker, SegmentPicker
from EnergySegLib.ui.widgets import (
    make_collapsible,
    make_column,
    make_form,
    make_label,
    make_row,
    show_text,
    update_button,
)
from LiverCADLib.follow_up.tab import FollowUpTab
from LiverCADLib.logic import LiverLogic
from LiverCADLib.scene import display, overlays, versions
from LiverCADLib.scene.editor_link import SEGMENT_EDITOR
from LiverCADLib.scene.markers import LesionNumbers
from LiverCADLib.scene.scan_order import find_portal_index, swap_stated_phases
from LiverCADLib.scene.sources import PHASE_ROLE, SCAN_ROLE, get_referenced_nodes
from LiverCADLib.steps import list_nodes_without_surfaces
from LiverCADLib.ui.anatomy import AnatomyTab
from LiverCADLib.ui.context import TabContext
from LiverCADLib.ui.measurement_options import MeasurementOptions
from LiverCADLib.ui.plan import PlanTab
from LiverCADLib.ui.report import ReportTab
from LiverCADLib.ui.review import ReviewTab
from LiverCADLib.ui.visibility import VisibilityToggles
from LiverCADLib.worker.payloads import Overlay

MAIN_BUTTON_HEIGHT, TAB_MARGIN = 36, 3
# A measurement, and then the surfaces, start this long after the last edit.
DEBOUNCE_MS = 300


class Tab(Protocol):
    widget: Any

    def refresh(self) -> None: ...

    def exit(self) -> None: ...


AnyTab = TypeVar("AnyTab", bound=Tab)


class LiverPanel(Panel):
    def __init__(
        self, logic: LiverLogic, get_parameter_node: Callable[[], Node], layout: Any
    ) -> None:
        super().__init__(logic.worker, get_parameter_node)
        self.logic = logic
        self.scan = NodePicker(self, [VOLUME])
        self.scan.on_selected = self._on_scan_selected
        self.liver = SegmentPicker(self, _("Find it automatically"))
        self.phases = [NodePicker(self, [VOLUME], _("None")) for _phase in PHASES[1:]]
        self.segment_map = NodePicker(
            self, [SEGMENTATION, "vtkMRMLLabelMapVolumeNode"], _("Find them automatically")
        )
        self.options = OptionsForm(self, parse_options(liver.analyse))
        self.demo_button = self.make_button(_("Load demo"), self._on_demo)
        self.sample_button = self.make_button(_("Download CTLiver"), self._on_sample)
        self.analyse_button = self.make_button(_("Find liver and lesions"), self._on_analyse)
        self.analyse_button.minimumHeight = MAIN_BUTTON_HEIGHT
        self.hint, self.bar = make_label(), JobBar(self, logic)
        self.portal_button = self.make_button(
            _("Use the portal phase as the CT scan"), self._on_use_portal
        )
        self.context = context = TabContext(self, logic, self.bar)
        self.tabs, self.findings = context.tabs, context.findings
        self.findings.on_selected = self._on_findings_selected
        self.measurement_options = MeasurementOptions(
            self, logic, self.bar, self.options, self.findings
        )
        self.visibility, self.numbers = VisibilityToggles(context), LesionNumbers(_("Lesions"))
        self._tabs: list[Tab] = []
        self.review = self._add_tab(_("Lesions"), ReviewTab(context))
        self.anatomy = self._add_tab(_("Anatomy"), AnatomyTab(context))
        self.plan = self._add_tab(_("Plan"), PlanTab(context))
        self.report = self._add_tab(_("Report"), ReportTab(context, self.measurement_options))
        self.follow_up = self._add_tab(_("Follow-up"), FollowUpTab(context, self.numbers))
        self.connect(self.tabs, "currentChanged(int)", self._on_tab_changed)
        self._debounce_timer = self.add_timer(DEBOUNCE_MS, self._on_edited)
        self._shown_findings: Node = None
        self._needs_camera_reset = False
        self.fields |= {
            "scan": self.scan,
            "liver": self.liver,
            **{f"phase{number}": picker for number, picker in enumerate(self.phases, 2)},
            "segment_map": self.segment_map,
            "options": self.options,
            "findings": self.findings,
        }
        self._build_layout(layout)
        self.load_settings()

    def _add_tab(self, title: str, tab: AnyTab) -> AnyTab:
        page = qt.QWidget()
        layout = qt.QVBoxLayout(page)
        layout.setContentsMargins(*[TAB_MARGIN] * 4)
        layout.addWidget(tab.widget)
        layout.addStretch(1)
        self.tabs.addTab(page, title)
        self._tabs.append(tab)
        return tab

    def _build_layout(self, layout: Any) -> None:
        scans, _layout = make_form(
            (_("CT scan:"), self.scan.widget),
            (_("Other phases:"), make_column(*(picker.widget for picker in self.phases))),
            (_("Sample data:"), make_row(self.demo_button, self.sample_button)),
        )
        self.options.basic_layout.addRow(_("Liver:"), self.liver.widget)
        self.options.basic_layout.addRow(_("Segments:"), self.segment_map.widget)
        self.settings = make_collapsible(_("Settings"), self.options.basic, self.options.advanced)
        self.inputs = make_collapsible(
            _("Scans"), scans, self.settings, self.analyse_button, self.hint
        )
        self.inputs.collapsed = False
        for widget in (
            *(self.inputs, self.portal_button),
            make_form((_("Findings:"), self.findings.widget))[0],
            *(self.visibility.widget, self.bar.widget, self.context.background.message, self.tabs),
        ):
            layout.addWidget(widget)
        layout.addStretch(1)
        notice = _("Research software, not a medical device. Types are unvalidated.")
        layout.addWidget(make_label(notice))

    def exit(self) -> None:
        super().exit()
        self.context.placement.cancel()
        self.numbers.clear()
        for tab in self._tabs:
            tab.exit()

    def refresh(self) -> None:
        if self.is_loading:
            return
        events = vtk.vtkCommand.ModifiedEvent, slicer.vtkMRMLVolumeNode.ImageDataModifiedEvent
        self.observe("scan", self.scan.node, events, self._update_buttons)
        first_empty = next((picker for picker in self.phases if not picker.node), None)
        for picker in self.phases:
            picker.widget.visible = picker is first_empty or picker.node is not None
        self._observe_findings()
        self._update_widgets()
        self._debounce_timer.start()

    def _observe_findings(self) -> None:
        node, editor = self.findings.node, get_editor_node(SEGMENT_EDITOR)
        # Console calls change the record and the plans, which are attributes.
        events = (*CHANGE_EVENTS, slicer.vtkSegmentation.SegmentAdded)
        subjects = [node, *(overlays.get_overlay(node, overlay) for overlay in Overlay)]
        subjects += versions.get_source_nodes(node) if node else []
        for index in range(1 + len(Overlay) + len(PHASES) + 1):  # the last is a segment map
            subject = subjects[index] if index < len(subjects) else None
            self.observe(f"findings {index}", subject, events, self._debounce_timer.start)
        update_mode = self.context.editor.update_overwrite_mode
        self.observe("editor", editor, [vtk.vtkCommand.ModifiedEvent], update_mode)
        update_mode()

    def _update_widgets(self) -> None:
        context, node = self.context, self.findings.node
        context.read_findings()
        if node is not self._shown_findings:
            self._shown_findings, self.inputs.collapsed = node, node is not None
            context.placement.cancel()
            for tab in (self.review, self.anatomy, self.plan, self.report):
                tab.deselect()
            if context.record:
                display.update_lesion_colours(node, context.record)
        self._update_buttons()
        for section in (self.options, self.measurement_options, self.bar, self.visibility):
            section.refresh()
        for index, listed_tab in enumerate(self._tabs):
            # Otherwise each page would be as high as the highest.
            listed_tab.widget.visible = index == self.tabs.currentIndex
            listed_tab.refresh()
        is_shown = self.is_active and node and node.GetDisplayVisibility()
        self.numbers.show(context.record if is_shown else None)

    def _on_edited(self) -> None:
        if self.is_loading:
            return
        self._observe_findings()
        self._update_widgets()
        node, context = self.findings.node, self.context
        version = None if context.is_measured else versions.get_findings_version(node)
        context.background.request("measure", version, lambda: self.logic.start_measure(node))
        pending = list_nodes_without_surfaces(node) if context.is_measured else []
        context.background.request(
            "surfaces",
            list(map(get_segment_versions, pending)) or None,
            lambda: self.logic.start_surfaces(node),
            self._on_surfaces_built,
        )

    def _on_surfaces_built(self, _value: None) -> None:
        if self._needs_camera_reset and slicer.app.layoutManager() is not None:
            slicer.util.resetThreeDViews()
        self._needs_camera_reset = False

    def _on_tab_changed(self) -> None:
        self.context.placement.cancel()
        if self.context.record and self.context.is_shown(self.plan.widget):
            overlays.set_visible(self.findings.node, Overlay.PLAN, True)
        self.refresh()

    def _get_scans(self) -> list[Node]:
        return [picker.node for picker in (self.scan, *self.phases) if picker.node]

    def _on_use_portal(self) -> None:
        scans, context = self._get_scans(), self.context
        index = find_portal_index(scans, context.node, context.record)
        scans[0], scans[index] = scans[index], scans[0]
        phases = self.options.get_values()["phases"]
        self.options.set_value("phases", swap_stated_phases(phases, index))
        self._select_scans(scans)
        self.bar.show_message(_("The portal phase is now the CT scan. Analyse it."))

    def _update_buttons(self) -> None:
        error, busy = get_volume_error(self.scan.node), self.bar.busy_notice
        update_button(self.analyse_button, error or busy, _("Earlier findings are kept."))
        update_button(self.demo_button, busy, _("Two phases of a generated abdomen."))
        update_button(self.sample_button, busy, _("Slicer's sample scan, from the internet."))
        show_text(self.hint, self.load_error or error)
        scans = self._get_scans()
        portal_index = find_portal_index(scans, self.context.node, self.context.record)
        self.portal_button.visible = portal_index > 0
        update_button(self.portal_button, busy, _("Lesion sizes are most reliable in that phase."))

    def _on_demo(self) -> None:
        self.bar.run(self.logic.start_load_demo, self._select_scans)

    def _on_sample(self) -> None:
        import SampleData

        try:
            self.bar.show_message(_("Downloading CTLiver. Slicer is blocked until it finishes."))
            with slicer.util.WaitCursor():
                scan = SampleData.downloadSample("CTLiver")
        except (IndexError, OSError, RuntimeError, ValueError):  # IndexError: nothing was loaded
            text = _("The download failed. Check the connection, or load the demo.")
            self.bar.show_message(text, is_error=True)
        else:
            self.bar.show_message("")
            self._select_scans([scan])

    def _select_scans(self, scans: list[Node]) -> None:
        for picker, scan in zip([self.scan, *self.phases], scans, strict=False):
            picker.select(scan)
        display.show_scan(scans[0])

    def _on_scan_selected(self) -> None:
        """Deselect the other inputs and the findings, which may be another patient's."""
        for picker in (self.liver, self.segment_map, *self.phases):
            picker.select(None)
        findings = self.findings
        if findings.node and findings.node.GetNodeReference(SCAN_ROLE) is not self.scan.node:
            findings.select(None)

    def _on_analyse(self) -> None:
        scans = self._get_scans()
        # "All visible" is an explicit selection too, to which no naming rule applies.
        liver_mask = self.liver.node and (self.liver.node, *filter(None, [self.liver.segment_id]))
        keywords = {"liver_mask": liver_mask, "segment_map": self.segment_map.node}
        keywords |= self.options.get_values()
        self.bar.run(lambda: self.logic.start_analyse(*scans, **keywords), self.findings.select)

    def _on_findings_selected(self) -> None:
        self.review.deselect()  # it restores the views of the earlier findings
        if node := self.findings.node:
            if (ct := node.GetNodeReference(SCAN_ROLE)) and ct is not self.scan.node:
                self._select_scans([ct, *get_referenced_nodes(node, PHASE_ROLE)])
            self.bar.try_call(lambda: display.show_findings(node))
            self._needs_camera_reset = True
            if not display.needs_surfaces(node):
                self._on_surfaces_built(None)
