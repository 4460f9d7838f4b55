"""The tab for the report's heading, its review record and the export."""

from functools import partial
from pathlib import Path

import qt
from slicer.i18n import tr as _

from energyseg.liver.outputs import REPORT_HTML
from energyseg.liver.planning.plan import format_lesions
from energyseg.liver.report.details import HEADING_FIELDS, MAX_TEXT_LENGTH
from energyseg.liver.report.reasons import SIGN_LABELS
from EnergySegLib.ui.widgets import make_column, make_form, make_label, show_text, update_button
from LiverCADLib.scene.record import FindingsRecord, Review
from LiverCADLib.scene.sources import (
    SCAN_ROLE,
    get_dicom_error,
    get_dicom_uids,
    get_scan_node,
    read_dicom_heading,
)
from LiverCADLib.ui.context import TabContext, choose_output_directory
from LiverCADLib.ui.measurement_options import MeasurementOptions


class ReportTab:
    def __init__(self, context: TabContext, options: MeasurementOptions) -> None:
        self._context, self._options = context, options
        self.fields = {name: qt.QLineEdit() for name in HEADING_FIELDS}
        for name, field in self.fields.items():
            field.maxLength = MAX_TEXT_LENGTH
            context.panel.connect(
                field, "textEdited(QString)", partial(self._on_edited, name), True
            )
        captions = _("Case label:"), _("Date:"), _("Reader:"), _("Known diagnosis:")
        self.review_record, self.dicom_hint = make_label(), make_label()
        self.dicom = qt.QCheckBox(_("Also as DICOM, with the patient's identifiers"))
        self.fill_button = context.panel.make_button(
            _("Fill from DICOM"), self._on_fill, _("Enter the patient ID and the study date.")
        )
        self.export_button = context.panel.make_button(_("Export report..."), self._on_export)
        self.widget = make_column(
            make_form(*zip(captions, self.fields.values(), strict=True))[0],
            self.fill_button,
            make_label(_("The report names the patient only by what you enter here.")),
            self.review_record,
            self.dicom,
            self.dicom_hint,
            self.export_button,
        )

    def exit(self) -> None:
        """This tab adds nothing to the views."""

    def deselect(self) -> None:
        self.dicom.checked = False

    def refresh(self) -> None:
        context, record = self._context, self._context.record
        self.widget.enabled = record is not None
        for name, field in self.fields.items():
            if field.text != (text := record.heading.get(name, "") if record else ""):
                field.text = text
        self.review_record.text = _format_review_record(record) if record else context.error
        scan = context.node and context.node.GetNodeReference(SCAN_ROLE)
        error = get_dicom_error(scan) if scan else ""
        self.fill_button.visible = bool(scan and get_dicom_uids(scan))
        show_text(self.dicom_hint, error)
        self.dicom.checked = self.dicom.checked and not error
        update_button(self.dicom, error, _("A Segmentation and a measurement report (SR)."))
        tooltip = _("Save the report with all plans, and the masks as edited.")
        update_button(self.export_button, context.job_error, tooltip)

    def _on_edited(self, name: str, text: str) -> None:
        self._context.logic.set_heading(self._context.node, **{name: text})

    def _on_fill(self) -> None:
        context = self._context
        if fields := context.bar.try_call(lambda: read_dicom_heading(get_scan_node(context.node))):
            context.logic.set_heading(context.node, **fields)
            context.panel.refresh()

    def _on_export(self) -> None:
        # On macOS a button takes no focus, so the click does not finish an edit of Resect.
        if not self._options.apply_all():
            return
        context, title = self._context, _("Directory for the report")
        question = _("This directory already has a report. Replace it and its masks?")
        if not (directory := choose_output_directory(title, REPORT_HTML, question)):
            return
        message = _("Saved {report} and the masks.").format(report=Path(directory, REPORT_HTML))
        start = partial(context.logic.start_export, context.node, directory, self.dicom.checked)
        context.bar.run(start, lambda _findings: context.bar.show_message(message))


def _format_review_record(record: FindingsRecord) -> str:
    entries, lines = [record.entries[key] for key in record.lesions], []
    for review, text in (
        (Review.OPEN, _("Not reviewed: {lesions}")),
        (Review.ACCEPTED, _("Accepted: {lesions}")),
        (Review.REJECTED, _("Rejected: {lesions}")),
    ):
        numbers = tuple(entry.number for entry in entries if entry.review == review)
        lines.append(text.format(lesions=format_lesions(numbers) if numbers else _("none")))
    for entry in entries:
        signs = (f"{SIGN_LABELS[name]} set by the reader" for name in entry.corrections)
        if edits := "; ".join([*entry.list_edits(), *signs]):
            lines.append(_("Lesion {number}: {edits}.").format(number=entry.number, edits=edits))
    return "\n".join([*lines, *record.get_report_details().edits])
