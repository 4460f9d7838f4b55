"""The decision tree that classifies a lesion by its signs, in three-valued logic."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Final, Literal

from energyseg.liver.diagnosis.lirads import HCC_CATEGORIES, assign_lirads_category
from energyseg.liver.diagnosis.signs import (
    SIGN_DESCRIPTIONS,
    STATED_SIGNS,
    Signs,
    find_conflicts,
    find_excluded_signs,
)

LesionType = Literal[
    "cyst", "haemangioma", "fnh", "adenoma", "hcc", "fibrolamellar", "cholangiocarcinoma",
    "angiosarcoma", "metastasis", "treated", "indeterminate",
]  # fmt: skip
INDETERMINATE: Final = "indeterminate"
TYPE_NAMES: dict[str, str] = {
    "cyst": "Cyst",
    "haemangioma": "Haemangioma",
    "fnh": "Focal nodular hyperplasia",
    "adenoma": "Adenoma",
    "hcc": "Hepatocellular carcinoma",
    "fibrolamellar": "Fibrolamellar carcinoma",
    "cholangiocarcinoma": "Cholangiocarcinoma",
    "angiosarcoma": "Angiosarcoma",
    "metastasis": "Metastasis",
    "treated": "Treated lesion",
    INDETERMINATE: "Indeterminate",
}
TOO_SMALL, TOO_FEW_PHASES = "too small", "too few phases"
UNKNOWN_SIGNS, CONFLICT, NONSPECIFIC = "unknown signs", "conflicting signs", "nonspecific signs"
ANSWER_TEXTS = {True: "Yes", False: "No", None: "Unknown"}


@dataclass(frozen=True)
class Leaf:
    type: LesionType
    runner_up: LesionType | None = None


@dataclass(frozen=True)
class Abstention:
    """An indeterminate result, whose differential is every type that `alternatives` can give."""

    reason: str
    alternatives: tuple[Node, ...]


@dataclass(frozen=True)
class SignNode:
    """Tests whether any of `signs` is present."""

    signs: tuple[str, ...]
    yes: Node
    no: Node

    @property
    def question(self) -> str:
        text = ", or ".join(SIGN_DESCRIPTIONS[name] for name in self.signs)
        return f"{text[0].upper()}{text[1:]}?"

    def evaluate(self, signs: Signs) -> tuple[bool | None, str]:
        """Return the answer and its text. Only an assessed sign is reported as "No"."""
        if any(getattr(signs, name) for name in self.signs):
            return True, ANSWER_TEXTS[True]
        unset = {name for name in self.signs if getattr(signs, name) is None}
        if not unset:
            return False, ANSWER_TEXTS[False]
        if unset <= set(STATED_SIGNS):
            return False, "Not stated"
        if unset <= find_excluded_signs(signs):
            return False, "Not indicated by the other signs"
        return None, ANSWER_TEXTS[None]


@dataclass(frozen=True)
class SizeNode:
    mm: float
    yes: Node
    no: Node

    @property
    def question(self) -> str:
        return f"Under {self.mm:g} mm?"

    def evaluate(self, signs: Signs) -> tuple[bool | None, str]:
        answer = None if signs.diameter_mm is None else signs.diameter_mm < self.mm
        return answer, ANSWER_TEXTS[answer]


Node = Leaf | Abstention | SignNode | SizeNode

METASTASIS = Leaf("metastasis", "cholangiocarcinoma")
CHOLANGIOCARCINOMA = Leaf("cholangiocarcinoma", "metastasis")

# fmt: off
NODULAR = SignNode(("washout",), Leaf("metastasis", "hcc"),
    no=SignNode(("numerous",), Leaf("angiosarcoma", "haemangioma"),
    no=Leaf("haemangioma", "angiosarcoma")))

RIM_OR_HYPOVASCULAR = SignNode(("several",), METASTASIS,
    no=SignNode(("at_risk",), CHOLANGIOCARCINOMA,
    no=SignNode(("late_fill", "lobulated"), CHOLANGIOCARCINOMA,
    no=SizeNode(55, METASTASIS,
    no=CHOLANGIOCARCINOMA))))

# Only the history separates multifocal HCC from hypervascular metastases.
HCC_UNLESS_SEVERAL = SignNode(("several",),
        yes=Abstention(NONSPECIFIC, (Leaf("hcc"), Leaf("metastasis"))),
    no=Leaf("hcc", "metastasis"))

WITHOUT_WASHOUT = SignNode(("numerous",), Leaf("angiosarcoma", "metastasis"),
    no=SignNode(("scar",), Leaf("fnh", "fibrolamellar"),
    no=SignNode(("blood_or_fat",), Leaf("adenoma", "hcc"),
    no=SignNode(("homogeneous",),
        yes=SignNode(("strong_aphe",), Leaf("fnh", "adenoma"), no=Leaf("adenoma", "fnh")),
    no=HCC_UNLESS_SEVERAL))))

HYPERVASCULAR = SignNode(("blood_pool",), Leaf("haemangioma", "fnh"),
    no=SignNode(("at_risk",), Leaf("hcc", "cholangiocarcinoma"),
    no=SignNode(("calcification",),
        yes=SignNode(("scar",), Leaf("fibrolamellar", "hcc"), no=HCC_UNLESS_SEVERAL),
    no=SignNode(("washout", "capsule"), HCC_UNLESS_SEVERAL,
    no=WITHOUT_WASHOUT))))

SOLID = SignNode(("nodular",), NODULAR,
    no=SignNode(("rim_aphe",), RIM_OR_HYPOVASCULAR,
    no=SignNode(("nonrim_aphe",), HYPERVASCULAR,
    no=SignNode(("capsule",), Leaf("hcc", "cholangiocarcinoma"),
    no=SignNode(("at_risk",), Abstention(NONSPECIFIC, (Leaf("hcc"), RIM_OR_HYPOVASCULAR)),
    no=RIM_OR_HYPOVASCULAR)))))

TREE = SignNode(("fluid",), Leaf("cyst", "metastasis"),
    no=SignNode(("lipiodol",), Leaf("treated"),
    no=SizeNode(10, Abstention(TOO_SMALL, (SOLID,)),
    no=SignNode(("too_few_phases",), Abstention(TOO_FEW_PHASES, (SOLID,)),
    no=SOLID))))
# fmt: on


@dataclass(frozen=True)
class Diagnosis:
    """The likely type, and the questions and answers on the `path` through the tree."""

    type: LesionType
    runner_up: LesionType | None
    reason: str | None  # why the type is indeterminate
    path: tuple[str, ...]
    lirads: str | None
    differential: tuple[LesionType, ...] = ()  # the possible types of an indeterminate lesion


def classify(signs: Signs) -> Diagnosis:
    """Return the likely type for `signs`. The rules are not validated on a patient cohort.

    Both branches of an unknown sign are followed. If their types differ, the result is
    indeterminate, and those types are its differential.
    """
    if conflicts := find_conflicts(signs):
        return _diagnose_conflict(signs, *conflicts[0])
    terminal, nodes = trace_path(signs)
    path = tuple(f"{node.question} {node.evaluate(signs)[1]}" for node in nodes)
    types = _list_types(signs)
    if isinstance(terminal, Leaf) and len(types) == 1:
        category = assign_lirads_category(signs, terminal.type)
        diagnosis = Diagnosis(terminal.type, terminal.runner_up, None, path, category)
    else:
        reason = terminal.reason if isinstance(terminal, Abstention) else UNKNOWN_SIGNS
        category = assign_lirads_category(signs, INDETERMINATE)
        diagnosis = Diagnosis(INDETERMINATE, types[0], reason, path, category, types)
    if category in HCC_CATEGORIES and diagnosis.type != "hcc":
        runner_up = next((name for name in types if name != "hcc"), None)
        path = (*path, f"LI-RADS category {' or '.join(HCC_CATEGORIES)}? Yes")
        return Diagnosis("hcc", runner_up, None, path, category)
    return diagnosis


def _diagnose_conflict(signs: Signs, *names: str) -> Diagnosis:
    """The differential comprises the types that result if either of the two signs is wrong."""
    alternatives = [_list_types(replace(signs, **{name: False})) for name in names]
    types = tuple(dict.fromkeys(chain(*alternatives)))
    path = tuple(f"{SIGN_DESCRIPTIONS[name].capitalize()}? Yes" for name in names)
    category = assign_lirads_category(signs, INDETERMINATE)
    return Diagnosis(INDETERMINATE, types[0], CONFLICT, path, category, types)


def trace_path(signs: Signs) -> tuple[Leaf | Abstention, list[SignNode | SizeNode]]:
    """Return the terminal node and the nodes before it, taking the no branch of unknown signs."""
    node: Node = TREE
    path = []
    while isinstance(node, SignNode | SizeNode):
        path.append(node)
        node = node.yes if node.evaluate(signs)[0] else node.no
    return node, path


def _list_types(signs: Signs) -> tuple[LesionType, ...]:
    """Return the reachable types, ordered by the number of unknown signs that they require."""
    leaves = sorted(_iter_leaves(TREE, signs, 0), key=lambda item: item[1])
    return tuple(dict.fromkeys(leaf.type for leaf, _ in leaves))


def _iter_leaves(node: Node, signs: Signs, assumption_count: int) -> Iterator[tuple[Leaf, int]]:
    if isinstance(node, Leaf):
        yield node, assumption_count
    elif isinstance(node, Abstention):
        for alternative in node.alternatives:
            yield from _iter_leaves(alternative, signs, assumption_count)
    else:
        answer, _ = node.evaluate(signs)
        if not answer:
            yield from _iter_leaves(node.no, signs, assumption_count)
        if answer is not False:
            yield from _iter_leaves(node.yes, signs, assumption_count + (answer is None))


def format_tree(node: Node = TREE, indent: str = "") -> str:
    """Return the tree as text for the manual. The no branch keeps its parent's indent."""
    if isinstance(node, Abstention):
        return f"{INDETERMINATE} ({node.reason})\n"
    if isinstance(node, Leaf):
        return f"{node.type} (runner-up {node.runner_up})\n" if node.runner_up else f"{node.type}\n"
    yes, no = format_tree(node.yes, indent + "│    "), format_tree(node.no, indent)
    return f"{node.question}\n{indent}├─ yes: {yes}{indent}└─ no: {no}"
