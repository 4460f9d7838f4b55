"""The LiverCAD module: liver and lesions from a contrast CT."""

from typing import Any

from slicer.i18n import tr as _
from slicer.ScriptedLoadableModule import (
    ScriptedLoadableModule,
    ScriptedLoadableModuleLogic,
    ScriptedLoadableModuleTest,
)

import slicer
from EnergySegLib.ui.module import PanelWidget, set_module_metadata
from LiverCADLib.follow_up import views as follow_up_views
from LiverCADLib.follow_up.logic import FollowUpLogic
from LiverCADLib.logic import LiverLogic
from LiverCADLib.scene import phase_views
from LiverCADLib.ui.panel import LiverPanel


class LiverCAD(ScriptedLoadableModule):  # type: ignore[misc]
    def __init__(self, parent: Any) -> None:
        super().__init__(parent)
        help_text = _(
            "Finds, measures and types the liver's lesions in up to four phases of a contrast CT. "
            "Choose the scans, press the button, review each lesion, plan a resection, and export "
            "the report."
        )
        set_module_metadata(parent, _("LiverCAD"), help_text, ["EnergySeg"])
        # Not in the panel, which may not be open yet.
        slicer.mrmlScene.AddObserver(slicer.mrmlScene.EndImportEvent, _on_scene_imported)


def _on_scene_imported(*_arguments: Any) -> None:
    phase_views.restore_views()
    follow_up_views.restore_views()


class LiverCADLogic(LiverLogic, FollowUpLogic, ScriptedLoadableModuleLogic):  # type: ignore[misc]
    """For example: `LiverCADLogic().analyse(volume_node)`."""


class LiverCADWidget(PanelWidget):
    def setup(self) -> None:
        super().setup()
        self.logic = LiverCADLogic()
        self.panel = LiverPanel(self.logic, self.logic.getParameterNode, self.layout)


class LiverCADTest(ScriptedLoadableModuleTest):  # type: ignore[misc]
    def setUp(self) -> None:
        slicer.mrmlScene.Clear(0)
        LiverCADLogic().install()

    def runTest(self) -> None:
        self.setUp()
        self.test_analyse_finds_demo_liver_and_lesions()

    def test_analyse_finds_demo_liver_and_lesions(self) -> None:
        logic = LiverCADLogic()
        segmentation = logic.analyse(*logic.load_demo())
        logic.show(segmentation)

        findings = logic.findings(segmentation)
        self.assertTrue(findings.liver and 1000 < findings.liver["volume_ml"] < 2500)
        self.assertGreaterEqual(len(findings.lesions), 2)
        segments = segmentation.GetSegmentation().GetNumberOfSegments()
        self.assertEqual(segments, 1 + len(findings.lesions))
        self.delayDisplay("Test passed")
