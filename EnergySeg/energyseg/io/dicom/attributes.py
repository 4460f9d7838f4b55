"""Lookup of DICOM attributes, in a dataset and in its functional groups."""

import numpy as np
from pydicom import Dataset
from pydicom.charset import python_encoding
from pydicom.datadict import dictionary_has_tag, dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.tag import Tag
from pydicom.valuerep import STR_VR

from energyseg.core.errors import InputError
from energyseg.core.volume import Array


class Attributes:
    """Looks attributes up in several datasets, in order.

    Text is decoded here, since pydicom's conversion raises on decimal commas, and warns about
    invalid values by quoting them, which can identify the patient.
    """

    def __init__(self, *datasets: Dataset) -> None:
        self._datasets_by_tag = {int(t): d for d in reversed(datasets) for t in d.keys()}  # noqa: SIM118

    def get_text(self, keyword: str | int, encoding: str = "latin_1") -> str:
        tag = Tag(keyword)
        if (dataset := self._datasets_by_tag.get(int(tag))) is None:
            return ""
        element = dataset.get_item(tag)
        is_text = not dictionary_has_tag(tag) or dictionary_VR(tag) in STR_VR
        if isinstance(element, RawDataElement) and is_text:
            return (element.value or b"").decode(encoding, "replace").strip(" \0")
        element = dataset[tag]
        return "\\".join(
            map(str, element.value if element.VM > 1 else [element.value] * element.VM)
        )

    def get_name(self, keyword: str) -> str:
        """Return free text, in the file's character set."""
        character_set = self.get_text("SpecificCharacterSet").rpartition("\\")[2]
        return self.get_text(keyword, python_encoding.get(character_set, "latin_1"))

    def get_numbers(self, keyword: str, count: int = -1) -> Array:
        try:
            texts = self.get_text(keyword).replace(",", ".").split("\\")
            return np.array(texts, float).reshape(count)
        except ValueError:
            raise InputError(f"no valid {keyword}") from None

    def get_number(self, keyword: str, default: float) -> float:
        """Return an attribute on which no voxel value or position depends, or else `default`."""
        try:
            return float(self.get_numbers(keyword)[0])
        except InputError:
            return default


def get_frame_attributes(dataset: Dataset) -> list[Attributes]:
    """Return each frame's attributes: its functional groups, the shared ones, then the file's."""

    def list_items(parent: Dataset) -> list[Dataset]:
        tags = [tag for tag in parent.keys() if dictionary_has_tag(tag)]  # noqa: SIM118
        items = [
            item for tag in tags if dictionary_VR(tag) == "SQ" for item in parent[tag].value[:1]
        ]
        return [*items, *(nested for item in items for nested in list_items(item))]

    shared_groups = dataset.get("SharedFunctionalGroupsSequence") or []
    shared = [item for groups in shared_groups for item in list_items(groups)]
    frames = dataset.get("PerFrameFunctionalGroupsSequence") or [Dataset()]
    return [Attributes(*list_items(groups), *shared, dataset) for groups in frames]
