"""The columns of the table of lesions."""

from slicer.i18n import tr as _

from energyseg.liver import Lesion
from energyseg.liver.report.terminology import LESION_COLOURS
from EnergySegLib.text import translate_core_text
from LiverCADLib.scene.record import LesionEntry, Review
from LiverCADLib.ui.table import Row

ABBREVIATED_TYPES = ("hcc", "fnh")


def get_column_tooltips() -> dict[str, str]:
    """Return the tooltips by heading, in the order of `format_row`."""
    return {
        _("No."): _("The number that the views and the report show"),
        _("Type"): _("The known diagnosis or the likely type, and LI-RADS for a patient at risk"),
        _("Seg."): _("Couinaud segments, by decreasing fraction of the lesion"),
        _("mm"): _("The longest axial diameter"),
        _("mL"): _("Volume"),
        _("Review"): _("Rejected lesions are not counted."),
    }


def format_row(entry: LesionEntry, lesion: Lesion) -> Row:
    reviews = {Review.ACCEPTED: _("accepted"), Review.REJECTED: _("rejected")}
    texts = [
        str(lesion.number),
        _format_type(lesion, entry.known_diagnosis),
        format_segments(lesion),
        f"{lesion.diameter_mm:.0f}",
        format_volume(lesion.volume_ml),
        reviews.get(entry.review, ""),
    ]
    return texts, {0: LESION_COLOURS[entry.review]}


def format_volume(volume_ml: float) -> str:
    return "<0.01" if volume_ml < 0.01 else f"{volume_ml:.{1 if volume_ml >= 1 else 2}f}"


def format_segments(lesion: Lesion) -> str:
    """A longer list would take the width of the other columns."""
    names = lesion.segment_names
    return ", ".join(names[:2]) + ("\N{HORIZONTAL ELLIPSIS}" if len(names) > 2 else "")


def _format_type(lesion: Lesion, known_diagnosis: str) -> str:
    if lesion.diagnosis is None:
        return known_diagnosis
    name = lesion.type.upper() if lesion.type in ABBREVIATED_TYPES else lesion.type.capitalize()
    parts = known_diagnosis or translate_core_text(name), lesion.diagnosis.lirads
    return ", ".join(filter(None, parts))
