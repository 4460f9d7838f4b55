"""What the tabs of the LiverCAD panel share."""

from pathlib import Path

import qt
from slicer.i18n import tr as _

import slicer
from energyseg import InputError
from EnergySegLib.scene.new_nodes import ROLE_ATTRIBUTE
from EnergySegLib.scene.nodes import SEGMENTATION, Node
from EnergySegLib.ui.job_bar import JobBar
from EnergySegLib.ui.panel import Panel
from EnergySegLib.ui.pickers import NodePicker
from EnergySegLib.ui.widgets import Widget
from LiverCADLib.logic import LiverLogic
from LiverCADLib.scene.editor_link import SEGMENT_EDITOR, EditorLink
from LiverCADLib.scene.record import FINDINGS_ROLE, FindingsRecord
from LiverCADLib.scene.versions import is_measured
from LiverCADLib.ui.background import BackgroundJobs
from LiverCADLib.ui.placement import Placement


def make_findings_picker(panel: Panel) -> NodePicker:
    picker = NodePicker(panel, [SEGMENTATION], _("None"))
    picker.menu.addAttribute(SEGMENTATION, ROLE_ATTRIBUTE, FINDINGS_ROLE)
    return picker


def choose_output_directory(title: str, file_name: str, overwrite_question: str) -> str:
    """Return an empty string if the user cancels, or declines to replace `file_name`."""
    directory: str = qt.QFileDialog.getExistingDirectory(slicer.util.mainWindow(), title)
    if directory and Path(directory, file_name).exists():
        return directory if slicer.util.confirmOkCancelDisplay(overwrite_question) else ""
    return directory


class TabContext:
    """`record`, `error` and `is_measured` describe the selected findings as of `read_findings`."""

    def __init__(self, panel: Panel, logic: LiverLogic, bar: JobBar) -> None:
        self.panel, self.logic, self.bar = panel, logic, bar
        self.background = BackgroundJobs(panel, logic, bar)
        self.placement = Placement(panel, bar)
        self.editor = EditorLink()
        self.tabs = qt.QTabWidget()
        self.findings = make_findings_picker(panel)
        self.record: FindingsRecord | None = None
        self.error, self.is_measured = "", False

    @property
    def node(self) -> Node:
        return self.findings.node

    @property
    def job_error(self) -> str:
        """Why no job can start on the findings, or an empty string."""
        return self.error or self.bar.busy_notice

    def read_findings(self) -> None:
        try:
            self.record, self.error = FindingsRecord.from_node(self.node), ""
        except InputError as error:
            self.record, self.error = None, str(error) if self.node else _("Analyse a scan first.")
        self.is_measured = self.record is not None and is_measured(self.node)

    def is_shown(self, widget: Widget) -> bool:
        """Return whether the module is open, at the tab that contains `widget`."""
        return self.panel.is_active and bool(self.tabs.currentWidget().isAncestorOf(widget))

    def open_editor(self, node: Node, segment_id: str) -> None:
        editor = self.editor.attach(self.node, node)
        slicer.util.selectModule(SEGMENT_EDITOR)  # selects the first segment
        editor.SetSelectedSegmentID(segment_id)
