"""The Segment Editor's settings for editing findings."""

from EnergySegLib.scene.editor import get_editor_node
from EnergySegLib.scene.new_nodes import ROLE_ATTRIBUTE
from EnergySegLib.scene.nodes import Node
from LiverCADLib.scene.overlays import ROLE_PREFIX
from LiverCADLib.scene.record import FINDINGS_ROLE
from LiverCADLib.scene.sources import SCAN_ROLE

# The module's name, and the singleton tag of its node.
SEGMENT_EDITOR = "SegmentEditor"


class EditorLink:
    """Sets the Segment Editor's nodes and overwrite mode for findings and their overlays."""

    def __init__(self) -> None:
        self._edited_node: Node = None

    def attach(self, findings: Node, node: Node) -> Node:
        """Return the Segment Editor's node, set to `node` and to the scan of `findings`."""
        editor = get_editor_node(SEGMENT_EDITOR)
        editor.SetAndObserveSegmentationNode(node)
        editor.SetAndObserveSourceVolumeNode(findings.GetNodeReference(SCAN_ROLE))
        return editor

    def update_overwrite_mode(self) -> None:
        """The liver contains its lesions, but Couinaud segments and veins exclude each other."""
        editor = get_editor_node(SEGMENT_EDITOR)
        if (node := editor.GetSegmentationNode()) is not self._edited_node:
            self._edited_node = node
            role = (node and node.GetAttribute(ROLE_ATTRIBUTE)) or ""
            if role == FINDINGS_ROLE:
                editor.SetOverwriteMode(editor.OverwriteNone)
            elif role.startswith(ROLE_PREFIX):
                editor.SetOverwriteMode(editor.OverwriteAllSegments)
