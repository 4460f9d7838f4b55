"""Making the portal phase the first of the selected scans."""

from energyseg.io.dicom.series import PORTAL_DESCRIPTION
from EnergySegLib.scene.nodes import Node
from LiverCADLib.scene.record import FindingsRecord
from LiverCADLib.scene.sources import PHASE_ROLE, SCAN_ROLE, get_referenced_nodes


def find_portal_index(scans: list[Node], findings: Node, record: FindingsRecord | None) -> int:
    """Return the index of the portal phase in `scans`, or 0 if that is unknown.

    The phases that an analysis of these scans recognised take precedence over their names.
    """
    is_portal = [bool(PORTAL_DESCRIPTION.search(scan.GetName())) for scan in scans]
    if record:
        analysed = [
            findings.GetNodeReference(SCAN_ROLE),
            *get_referenced_nodes(findings, PHASE_ROLE),
        ]
        if analysed == scans and len(record.phases) == len(scans):
            is_portal = [phase.name == "portal" for phase in record.phases]
    return is_portal.index(True) if any(is_portal) else 0


def swap_stated_phases(text: str, index: int) -> str:
    """Return the `phases` option after the scans at 0 and `index` are swapped."""
    names = text.replace(",", " ").split()
    if index >= len(names):
        return text
    names[0], names[index] = names[index], names[0]
    return ",".join(names)
