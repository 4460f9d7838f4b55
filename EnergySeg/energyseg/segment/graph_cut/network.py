"""One pass of the prompt prior: from a crop of the image and its prompts to foreground logits.

Positions are voxel indices times the spacing, so they lie along the image's axes, in mm.
"""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from scipy import ndimage

from energyseg.core.volume import Array, Grid, Volume
from energyseg.image.resample import resample
from energyseg.methods.network import load_network, run_network

FORMAT_VERSION = 1
FILE_NAME = "prompt.onnx"
INPUT_NAMES = ("image", "prompts", "valid", "is_lesion")
SIZE = 64
# Voxels count as thick slices from this ratio of spacings.
MIN_ANISOTROPY = 1.2
# A channel's contrast is measured against a shell of this thickness around the structure.
SHELL_CELLS = 3


@dataclass(frozen=True)
class Prompts:
    """(n, 3) positions. With `is_lesion`, the structure is compact and a line is its diameter."""

    foreground: Array
    background: Array
    is_lesion: bool = False


@dataclass(frozen=True)
class Crop:
    """SIZE cells along each of the image's axes."""

    centre: Array
    sides: Array

    def to_positions(self, cells: Array) -> Array:
        return self.centre + ((cells + 0.5) / SIZE - 0.5) * self.sides

    def find_cells(self, positions: Array) -> tuple[Array, ...]:
        """Return the index arrays of the cells that hold one of `positions`."""
        cells = np.floor(((positions - self.centre) / self.sides + 0.5) * SIZE + 1e-4).astype(int)
        return tuple(cells[((cells >= 0) & (cells < SIZE)).all(axis=1)].T)

    def make_grid(self, image: Grid) -> Grid:
        steps = image.steps * (self.sides / SIZE / image.spacing)[:, None]
        origin = image.to_ras(self.to_positions(np.zeros(3)) / image.spacing)
        return Grid.from_steps([SIZE] * 3, steps, origin)


@dataclass
class PromptPrior:
    """The network, applied to the channels of one image.

    `outputs` holds each pass under a hash of its inputs. Those of an earlier run, passed as
    `previous_outputs`, can therefore save time but never change a result.
    """

    channels: list[Volume]
    priors: str
    previous_outputs: dict[bytes, Array] = field(default_factory=dict)
    outputs: dict[bytes, Array] = field(default_factory=dict)

    def __post_init__(self) -> None:
        directory = Path(__file__).parent if self.priors == "learned" else Path(self.priors)
        self._session = load_network(directory / FILE_NAME, FORMAT_VERSION)
        self._version = f"{directory}{(directory / FILE_NAME).stat().st_mtime_ns}".encode()
        self.grid = self.channels[0].grid
        self.is_flat = np.array(self.grid.shape) == 1
        # The network expects thick slices across axis 0. Otherwise the axes run along S, A and
        # R, so that the result does not depend on the order of the voxels in the array.
        directions = self.grid.directions
        nearest = np.abs(directions).argmax(axis=1)
        is_thick = self.grid.spacing > MIN_ANISOTROPY * np.median(self.grid.spacing)
        self._order = np.lexsort((-nearest, ~is_thick, ~self.is_flat))
        self._signs = np.where(directions[range(3), nearest] < 0, -1, 1).tolist()

    def find_valid_cells(self, crop: Crop) -> Array:
        """Return the cells inside the image. A single slice is extruded through the crop."""
        indices = crop.to_positions(np.arange(SIZE)[:, None]) / self.grid.spacing
        is_inside = (indices > -0.5) & (indices < np.array(self.grid.shape) - 0.5)
        nearest = np.abs(indices - (np.array(self.grid.shape) - 1) / 2).argmin(axis=0)
        is_inside[nearest, range(3)] = True
        k, j, i = (is_inside | self.is_flat).T
        return k[:, None, None] & j[:, None] & i

    def predict_logits(self, crop: Crop, prompts: Prompts, is_mirrored: bool) -> Array:
        """Return the logits of the crop's cells, averaged over the channels.

        `is_mirrored` flips the network's view, so that the errors of two passes partly cancel.
        """
        flips = tuple(slice(None, None, -sign if is_mirrored else sign) for sign in self._signs)

        def to_network_axes(cells: Array) -> Array:
            return np.ascontiguousarray(cells[flips].transpose(self._order), np.float32)

        valid = self.find_valid_cells(crop)
        marks = np.zeros((2, SIZE, SIZE, SIZE), np.float32)
        for channel, positions in enumerate((prompts.foreground, prompts.background)):
            is_marked = np.zeros(valid.shape, bool)
            is_marked[crop.find_cells(positions)] = True
            marks[channel] = to_network_axes(is_marked)
        shared_inputs = [
            marks[None],
            to_network_axes(valid)[None, None],
            np.full((1,) * 5, prompts.is_lesion, np.float32),
        ]
        grid, images, predictions = crop.make_grid(self.grid), [], []
        for image in self.channels:
            cells = to_network_axes(resample(image, grid).array)
            cells -= cells[SIZE // 2, SIZE // 2, SIZE // 2]
            cells /= np.abs(cells).max() or 1
            logits = self._run_network([cells[None, None], *shared_inputs])
            images.append(cells)
            predictions.append(logits)
        logits = _average_channels(images, predictions).transpose(np.argsort(self._order))[flips]
        for axis in np.flatnonzero(self.is_flat):
            logits = logits.take([SIZE // 2] * SIZE, axis)
        return logits

    def _run_network(self, inputs: list[Array]) -> Array:
        digest = hashlib.sha256(self._version)
        for array in inputs:
            digest.update(array.data)
        key = digest.digest()
        logits = self.outputs.get(key, self.previous_outputs.get(key))
        if logits is None:
            logits = run_network(self._session, dict(zip(INPUT_NAMES, inputs, strict=True)))[0, 0]
        self.outputs[key] = logits
        return logits


def _average_channels(images: list[Array], predictions: list[Array]) -> Array:
    """Weight each channel's logits by the structure's contrast-to-noise ratio in that channel."""
    if len(predictions) == 1:
        return predictions[0]
    inside = np.mean(predictions, axis=0) > 0
    shell = ndimage.maximum_filter(inside, 2 * SHELL_CELLS + 1) & ~inside
    if not shell.any():
        return np.mean(predictions, axis=0)
    weights = np.empty(len(images), np.float32)
    for index, image in enumerate(images):
        contrast = np.abs(image[shell] - image[inside].mean()).mean()
        weights[index] = (contrast / (image[inside].std() + 0.1 * contrast + 1e-9)) ** 2 + 1e-3
    return np.tensordot(weights / weights.sum(), predictions, 1)
