"""What the reader adds to a report: its heading, and the review of the lesions."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from energyseg.core.errors import InputError
from energyseg.core.volume import Volume
from energyseg.liver import measure
from energyseg.liver.diagnosis.signs import SIGN_DESCRIPTIONS
from energyseg.liver.findings import LIVER_LABEL, Findings, Lesion

HEADING_FIELDS = ("case_label", "date", "reader", "known_diagnosis")
MAX_TEXT_LENGTH = 300


@dataclass(frozen=True)
class LesionReview:
    """The reader's review of one lesion.

    Parameters
    ----------
    is_accepted : bool
        The reader confirmed that this is a lesion.
    known_diagnosis : str
        From histology or history. The report states it before the type that the images suggest.
    edits : tuple of str
        Short phrases, such as "outline edited".
    corrected_signs : tuple of str
        The names of the `Signs` that the reader set.
    """

    is_accepted: bool = False
    known_diagnosis: str = ""
    edits: tuple[str, ...] = ()
    corrected_signs: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        _validate_text("known_diagnosis", self.known_diagnosis)
        for name in set(self.corrected_signs) - SIGN_DESCRIPTIONS.keys():
            raise InputError(f"corrected_signs has {name!r}, which is not a field of Signs.")


@dataclass(frozen=True)
class ReportDetails:
    """The part of a report that comes from its reader, and from DICOM only on request.

    Parameters
    ----------
    case_label, date, reader, known_diagnosis : str
        Free text for the heading.
    reviews : mapping
        A `LesionReview` by lesion number. Other lesions are unreviewed.
    rejected : tuple of Lesion
        Detections that the reader removed from the findings; see `reject_lesions`.
    edits : tuple of str
        Sentences about changes to the liver and its segments.
    """

    case_label: str = ""
    date: str = ""
    reader: str = ""
    known_diagnosis: str = ""
    reviews: Mapping[int, LesionReview] = field(default_factory=dict)
    rejected: tuple[Lesion, ...] = ()
    edits: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        for name in HEADING_FIELDS:
            _validate_text(name, getattr(self, name))

    def get_review(self, number: int) -> LesionReview:
        return self.reviews.get(number, LesionReview())

    def with_dicom_heading(self, findings: Findings) -> Self:
        """Fill an empty `case_label` and `date` with the first scan's patient ID and date."""
        if (series := findings.dicom_series) is None:
            raise InputError(
                "The first scan is not DICOM, so it has no patient ID or date. Enter the case "
                "label and the date instead."
            )
        date = self.date or str(series.date or "")
        return replace(self, case_label=self.case_label or series.patient_id, date=date)

    def check_lesions(self, findings: Findings) -> None:
        """Raise if `reviews` or `rejected` contradict the lesions that `findings` counts."""
        rejected_numbers = {lesion.number for lesion in self.rejected}
        _check_numbers(self.reviews.keys() - rejected_numbers, findings)
        if counted := rejected_numbers & {lesion.number for lesion in findings.lesions}:
            raise InputError(
                f"Lesion {min(counted)} is in rejected, but the findings still count it. Pass the "
                "findings that reject_lesions returns."
            )


def reject_lesions(
    ct: Volume, findings: Findings, numbers: Iterable[int]
) -> tuple[Findings, tuple[Lesion, ...]]:
    """Count false detections as liver, and measure again. The other lesions keep their numbers.

    A supplied lesion that lies apart from the liver becomes background.

    Parameters
    ----------
    ct : Volume
        The first scan of the analysis.
    findings : Findings
        From `analyse`.
    numbers : iterable of int
        The lesions to reject.

    Returns
    -------
    findings : Findings
    rejected : tuple of Lesion
        For `ReportDetails.rejected`.
    """
    from energyseg.liver.validation import find_detached_lesions, get_result_warnings  # loads numba

    numbers = set(numbers)
    _check_numbers(numbers, findings)
    structures, study = findings.structures, findings.study
    labels, detached_numbers = structures.array.copy(), find_detached_lesions(structures)
    for number in numbers:
        labels[labels == LIVER_LABEL + number] = 0 if number in detached_numbers else LIVER_LABEL
    confidences = {n.number: n.confidence for n in findings.lesions if n.confidence is not None}
    measured = measure(ct, structures.with_array(labels), study, findings.options, confidences)
    recomputed = {
        *study.warnings,
        *get_result_warnings(study, structures, findings.liver, findings.lesions),
    }
    reader_warnings = [warning for warning in findings.warnings if warning not in recomputed]
    rejected = tuple(lesion for lesion in findings.lesions if lesion.number in numbers)
    remaining = replace(
        measured,
        warnings=(*reader_warnings, *measured.warnings),
        dicom_series=findings.dicom_series,
        rejected=(*findings.rejected, *rejected),
    )
    return remaining, rejected


def _check_numbers(numbers: set[int], findings: Findings) -> None:
    known_numbers = [lesion.number for lesion in findings.lesions]
    if unknown := numbers.difference(known_numbers):
        raise InputError(
            f"There is no lesion {unknown.pop()!r} to review. The lesions are: "
            f"{', '.join(map(str, known_numbers)) or 'none'}."
        )


def _validate_text(name: str, text: object) -> None:
    if not isinstance(text, str):
        raise InputError(f"{name} must be a string, not {type(text).__name__}.")
    if len(text) > MAX_TEXT_LENGTH:
        raise InputError(f"{name} has {len(text)} characters. Shorten it to {MAX_TEXT_LENGTH}.")
    # Python decodes a command-line argument in another encoding to lone surrogates.
    if any("\ud800" <= character <= "\udfff" for character in text):
        raise InputError(f"{name} is not valid Unicode: {text!a}. Enter it as UTF-8.")
