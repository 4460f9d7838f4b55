"""The volume of each label in each frame of a 4D label map."""

from dataclasses import dataclass

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.segments import MAX_SEGMENTS
from energyseg.core.volume import Array, Volume, get_nonzero_box

# A label is a wall if, in some frame, it surrounds this multiple of its own volume. Papillary
# muscles that are left out of a cavity are far smaller.
MIN_ENCLOSED_RATIO = 0.3


@dataclass(frozen=True)
class VolumeCurve:
    """One label's volume in mL, by frame. A wall, such as the myocardium, surrounds a cavity."""

    ml: Array
    is_wall: bool = False

    @property
    def largest_frame(self) -> int:
        """End diastole, for a ventricle."""
        return int(self.ml.argmax())

    @property
    def smallest_frame(self) -> int:
        """End systole, for a ventricle."""
        return int(self.ml.argmin())

    @property
    def ejection_fraction(self) -> float | None:
        """In per cent of the maximum volume; None for a wall, which ejects nothing."""
        return None if self.is_wall else float(100 * (1 - self.ml.min() / self.ml.max()))

    def __str__(self) -> str:
        suffix = "" if self.is_wall else f", ejection fraction {self.ejection_fraction:.1f}%"
        return (
            f"{self.ml.max():.4g} mL at frame {self.largest_frame}, {self.ml.min():.4g} mL at "
            f"frame {self.smallest_frame}{suffix}"
        )


def volume_curves(labels: Volume) -> dict[int, VolumeCurve]:
    """Return the curve of each label value in a 4D label map, in ascending order.

    Parameters
    ----------
    labels : Volume
        (frame, k, j, i), such as the `labels` of `track`.

    Returns
    -------
    dict of int to VolumeCurve
    """
    if labels.array.ndim != 4:
        raise InputError("A volume curve needs a 4D label map, such as the result of track.")
    values = [frame[frame != 0] for frame in labels.array]
    has_invalid = any(((v % 1 != 0) | (v < 0) | (v > MAX_SEGMENTS)).any() for v in values)
    if has_invalid or not any(map(len, values)):
        raise InputError(
            f"A volume curve needs labels: integers from 1 to {MAX_SEGMENTS}, and 0 elsewhere."
        )
    length = int(labels.array.max()) + 1
    counts = np.array([np.bincount(v.astype(int), minlength=length) for v in values])
    cropped = labels.crop(get_nonzero_box(labels.array.max(axis=0))).array
    return {
        value: VolumeCurve(
            counts[:, value] * labels.grid.voxel_ml,
            any(_is_wall(frame == value) for frame in cropped[counts[:, value] > 0]),
        )
        for value in np.flatnonzero(counts.any(axis=0)).tolist()
    }


def _is_wall(mask: Array) -> bool:
    """Count the voxels that lie between the label's along two axes, so that a ring may be open."""
    mask = mask[get_nonzero_box(mask)]
    axis_counts = np.zeros(mask.shape, np.uint8)
    for axis in range(3):
        before = np.logical_or.accumulate(mask, axis)
        after = np.flip(np.logical_or.accumulate(np.flip(mask, axis), axis), axis)
        axis_counts += before & after & ~mask
    return bool(np.count_nonzero(axis_counts >= 2) >= MIN_ENCLOSED_RATIO * np.count_nonzero(mask))
