"""A lesion's signs as plain findings with their HU, for the report and the panel."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass, replace

from energyseg.liver.diagnosis.signs import (
    SIGN_DESCRIPTIONS,
    STATED_SIGNS,
    Signs,
    find_excluded_signs,
)
from energyseg.liver.diagnosis.tree import INDETERMINATE, TYPE_NAMES, SignNode, trace_path
from energyseg.liver.findings import Lesion

CONFIDENCE_NOTE = (
    "Confidence, from 0 to 1, ranks how much a detection looks like a lesion and not like a "
    "vessel, fat or an artefact. It is not a probability, and says nothing about the lesion's "
    "type or malignancy. Supplied and added lesions have none."
)
SIZE = "diameter_mm"
LIRADS_SIGNS = ("nonrim_aphe", "washout", "capsule", "growth")
SIZE_THRESHOLDS_MM = (10, 20, 55)
# A smaller difference from the liver's HU is not visible.
MIN_CONTRAST_HU = 10.0

# Where a sign's description is not a short noun phrase.
SIGN_LABELS = SIGN_DESCRIPTIONS | {
    "fluid": "simple fluid",
    "nonrim_aphe": "non-rim arterial hyperenhancement",
    "rim_aphe": "rim arterial hyperenhancement",
    "capsule": "enhancing capsule",
    "nodular": "peripheral nodular enhancement",
    "blood_pool": "blood-pool enhancement",
    "late_fill": "delayed central enhancement",
    "scar": "central scar",
    "lipiodol": "lipiodol",
    "homogeneous": "homogeneous enhancement",
    "lobulated": "lobulated outline",
    "at_risk": "risk of HCC",
    "growth": "threshold growth",
}
_VENOUS_PHASES = ("portal", "delayed")
# By sign: the zone that is compared with the liver, the phases, and +1 if it is to be brighter.
_COMPARISONS = {
    "nonrim_aphe": ("core_hu", ("arterial",), 1),
    "strong_aphe": ("core_hu", ("arterial",), 1),
    "rim_aphe": ("rim_hu", ("arterial",), 1),
    "washout": ("core_hu", _VENOUS_PHASES, -1),
    "capsule": ("rim_hu", _VENOUS_PHASES, 1),
    "blood_pool": ("core_hu", _VENOUS_PHASES, 1),
}
# The phases without which a sign cannot be excluded.
_REQUIRED_PHASES = {
    **dict.fromkeys(("nonrim_aphe", "rim_aphe", "strong_aphe"), ("arterial",)),
    **dict.fromkeys(("washout", "blood_pool"), ("arterial", "delayed")),
    **dict.fromkeys(("fluid", "blood_or_fat"), ("unenhanced", "portal")),
    **dict.fromkeys(("capsule", "nodular"), ("portal",)),
    "late_fill": _VENOUS_PHASES,
}


@dataclass(frozen=True)
class Finding:
    """One line of reasoning. `sign` is a field of `Signs`, or "attenuation"."""

    sign: str
    label: str
    state: str
    evidence: str = ""

    def __str__(self) -> str:
        return f"{self.label}: {', '.join(filter(None, (self.state, self.evidence)))}"


def list_lirads_features(
    lesion: Lesion, corrected_signs: Collection[str] = ()
) -> tuple[Finding, ...]:
    """Return the five major features of LI-RADS v2018."""
    signs = (_describe_sign(lesion, name, corrected_signs) for name in LIRADS_SIGNS)
    return Finding(SIZE, "size", _format_diameter(lesion.diameter_mm)), *signs


def list_reasons(lesion: Lesion, corrected_signs: Collection[str] = ()) -> tuple[Finding, ...]:
    """Return the signs that are present, were corrected, or decided the type; present first."""
    signs = replace(lesion.signs or Signs(), diameter_mm=lesion.diameter_mm)
    decisive, limits = list(corrected_signs), []
    # Signs that are unstated, or that others rule out, add no information.
    implied = {*STATED_SIGNS, *find_excluded_signs(signs)}
    for node in trace_path(signs)[1]:
        answer = node.evaluate(signs)[0]
        if isinstance(node, SignNode):
            decisive += [name for name in node.signs if name not in implied]
        elif answer or not isinstance(node.no, SignNode):  # the size selected a terminal node
            evidence = f"{'under' if answer else 'at least'} {node.mm:g} mm"
            limits.append(Finding(SIZE, "size", _format_diameter(lesion.diameter_mm), evidence))
    decisive += [name for name in LIRADS_SIGNS if getattr(signs, name) is not None]
    names = [
        name
        for value in (True, False, None)
        for name in SIGN_DESCRIPTIONS
        if getattr(signs, name) is value and (value or name in decisive)
    ]
    if signs.too_few_phases:
        names.remove("too_few_phases")
        phases = " and ".join(row.phase for row in lesion.enhancement)
        state = f"{phases} only" if phases else "none covers the lesion"
        evidence = "but typing needs arterial and venous" if lesion.type == INDETERMINATE else ""
        limits.append(Finding("too_few_phases", "phases", state, evidence))
    described = (_describe_sign(lesion, name, corrected_signs) for name in names)
    return *_describe_attenuation(lesion), *described, *limits


def format_reasons(lesion: Lesion, corrected_signs: Collection[str] = ()) -> list[str]:
    """Return `list_reasons` as a few lines, with the signs that were measured absent in one."""
    lines, absent = [], []
    for finding in list_reasons(lesion, corrected_signs):
        if finding.state == "absent" and finding.sign not in corrected_signs:
            absent.append(finding.label)
        else:
            lines.append(str(finding))
    return [*lines, f"absent: {', '.join(absent)}"] if absent else lines


def format_type(lesion: Lesion) -> str:
    """Return the likely type, and why it is indeterminate."""
    reason = lesion.diagnosis and lesion.diagnosis.reason
    return TYPE_NAMES[lesion.type] + (f" ({reason})" if reason else "")


def format_alternatives(lesion: Lesion) -> str:
    """Return the differential of an indeterminate lesion, else the runner-up, else ""."""
    if lesion.diagnosis is None or lesion.diagnosis.runner_up is None:
        return ""
    if differential := lesion.diagnosis.differential:
        return f"Differential: {', '.join(TYPE_NAMES[name].lower() for name in differential)}"
    return f"Runner-up: {TYPE_NAMES[lesion.diagnosis.runner_up].lower()}"


def _format_diameter(diameter_mm: float) -> str:
    """Keep a decimal where rounding would contradict the type or the LI-RADS category."""
    crosses_threshold = any(mm - 0.5 <= diameter_mm < mm for mm in SIZE_THRESHOLDS_MM)
    return f"{int(10 * diameter_mm) / 10} mm" if crosses_threshold else f"{diameter_mm:.0f} mm"


def _describe_attenuation(lesion: Lesion) -> Iterator[Finding]:
    for row in lesion.enhancement[:1]:
        contrast_hu = row.core_hu - row.liver_hu
        state = "hyperdense" if contrast_hu > 0 else "hypodense"
        state = state if abs(contrast_hu) >= MIN_CONTRAST_HU else "isodense"
        evidence = f"{round(row.core_hu)} against {round(row.liver_hu)} HU"
        yield Finding("attenuation", f"{row.phase} phase", state, evidence)


def _describe_sign(lesion: Lesion, name: str, corrected_signs: Collection[str]) -> Finding:
    value = getattr(lesion.signs or Signs(), name)
    state = {True: "present", False: "absent", None: "not assessed"}[value]
    if name in corrected_signs:
        evidence = "set by the reader"
    elif value is None:
        evidence = _explain_unknown_sign(lesion, name)
    elif name == "fluid" and lesion.enhancement:
        evidence = f"{round(lesion.enhancement[0].core_hu)} HU" if value else ""
    else:
        evidence = _compare_with_liver(lesion, name, value) if name in _COMPARISONS else ""
    return Finding(name, SIGN_LABELS[name], state, evidence)


def _explain_unknown_sign(lesion: Lesion, name: str) -> str:
    if name == "growth":
        return "needs an earlier scan"
    phases = [row.phase for row in lesion.enhancement]
    missing = [phase for phase in _REQUIRED_PHASES.get(name, ()) if phase not in phases]
    if missing:
        return f"needs the {' and '.join(missing)} phase{'s' if len(missing) > 1 else ''}"
    # With an arterial scan, these signs are unknown only if it is too early.
    return "needs a late arterial phase" if name.endswith("_aphe") else ""


def _compare_with_liver(lesion: Lesion, name: str, is_present: bool) -> str:
    """Return the median HU in the phase that shows the sign best.

    A sign can be present in a part of the lesion, so that the medians do not show it.
    """
    zone, phases, direction = _COMPARISONS[name]
    rows = [row for row in lesion.enhancement if row.phase in phases]
    if not rows:
        return ""
    row = max(rows, key=lambda row: direction * (getattr(row, zone) - row.liver_hu))
    zone_hu, liver_hu = round(getattr(row, zone)), round(row.liver_hu)
    text = f"{'rim ' if zone == 'rim_hu' else ''}{zone_hu} against {liver_hu} HU"
    text += f" ({row.phase})" if len(phases) > 1 else ""
    contrast_hu = direction * (zone_hu - liver_hu)
    if is_present:
        return text if contrast_hu > 0 else f"in part only; median {text}"
    # Otherwise another criterion decided, and these values would suggest the opposite.
    return text if contrast_hu < MIN_CONTRAST_HU else ""
