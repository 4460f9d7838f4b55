"""The ONNX networks whose logits are the learned priors of the liver analysis."""

from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from energyseg.core.volume import Array
from energyseg.image.parallel import parallel_for, run_in_parallel
from energyseg.liver.models.windows import apply_detail_windows, apply_organ_window
from energyseg.methods.network import load_network, run_network

if TYPE_CHECKING:
    from onnxruntime import InferenceSession

FORMAT_VERSION = 2
INPUT_NAME = "scan"
WEIGHTS_DIRECTORY = Path(__file__).parents[1] / "weights"
# The networks downsample by 2 four times.
SHAPE_MULTIPLE = 16
# Format 1 has two detail networks, whose inputs are shifted by these voxels against each other.
FORMAT_1_DETAIL_SHIFTS = {"detail_1": 0, "detail_2": 10}


@dataclass(frozen=True)
class DetailLogits:
    """`veins` stacks the portal and the hepatic logits; None if training had no vein labels."""

    liver: Array
    lesion: Array
    veins: Array | None


class LiverNetworks:
    """The networks of a directory. Their input is HU on a canonical grid; see `windows`."""

    def __init__(self, directory: Path = WEIGHTS_DIRECTORY) -> None:
        is_format_1 = (directory / "detail_1.onnx").exists()
        is_format_1 &= not (directory / "detail.onnx").exists()
        version = 1 if is_format_1 else FORMAT_VERSION
        self._organ = load_network(directory / "organ.onnx", version)
        shifts = FORMAT_1_DETAIL_SHIFTS if is_format_1 else {"detail": 0}
        self._details = [
            (load_network(directory / f"{name}.onnx", version), shift)
            for name, shift in shifts.items()
        ]
        small_path = directory / "small_lesions.onnx"
        is_present = small_path.exists() and not is_format_1
        self._small_lesions = load_network(small_path, FORMAT_VERSION) if is_present else None
        # Training without segment labels writes no segment network.
        has_segments = (directory / "segments.onnx").exists()
        self._segments = load_network(
            (directory if has_segments else WEIGHTS_DIRECTORY) / "segments.onnx", FORMAT_VERSION
        )

    def predict_organ(self, hu: Array) -> Array:
        """Return the liver logits, anywhere in the body."""
        return _predict(self._organ, apply_organ_window(hu))[0]

    def predict_detail(self, hu: Array, liver_hu: float) -> DetailLogits:
        """Return the logits in an ROI around the liver, whose parenchyma is at `liver_hu`."""
        channels = apply_detail_windows(hu, np.array(liver_hu, np.float32))
        outputs = [_predict(session, channels, shift) for session, shift in self._details]
        logits = outputs[0] if len(outputs) == 1 else np.mean(outputs, axis=0)
        return DetailLogits(logits[0], logits[1], logits[2:] if len(logits) > 2 else None)

    def predict_small_lesions(self, hu: Array, liver_hu: float) -> Array | None:
        """Return the lesion logits of the network trained on expert labels alone, if any."""
        if self._small_lesions is None:
            return None
        channels = apply_detail_windows(hu, np.array(liver_hu, np.float32))
        return _predict(self._small_lesions, channels)[1]

    def predict_segments(self, hu: Array, liver_hu: float, liver: Array) -> Array:
        """Return the logits of segments I to VIII, which are meaningful inside `liver`."""
        wide, narrow, _ = apply_detail_windows(hu, np.array(liver_hu, np.float32))
        return _predict(self._segments, [wide, narrow, np.where(liver, 1, -1)])[:8]


def load_networks(priors: str) -> LiverNetworks | None:
    """`priors` is 'learned', 'none' or a directory."""
    if priors == "none":
        return None
    return LiverNetworks(WEIGHTS_DIRECTORY if priors == "learned" else Path(priors))


def _predict(session: "InferenceSession", channels: list[Array], shift: int = 0) -> Array:
    # Format 1 has no bright channel.
    channels = channels[: 2 if session.get_modelmeta().version == 1 else None]
    shape = np.array(channels[0].shape)
    before = (-shape % SHAPE_MULTIPLE // 2 + shift) % SHAPE_MULTIPLE
    after = -(before + shape) % SHAPE_MULTIPLE
    padded = np.empty((len(channels), *(before + shape + after)), np.float32)

    def pad_channel(index: int) -> None:
        padded[index] = np.pad(channels[index], np.column_stack([before, after]), mode="edge")

    run_in_parallel(*(partial(pad_channel, index) for index in range(len(channels))))
    cells = run_network(session, {INPUT_NAME: padded[None]})[0]
    # Depth to space: the eight voxels of each 2x2x2 cell are output channels.
    cells = cells.reshape(-1, 2, 2, 2, *cells.shape[1:])
    logits = np.empty((len(cells), *shape), np.float32)

    def unpack_channels(first: int, stop: int) -> None:
        for k, j, i in np.ndindex(2, 2, 2):
            voxels = logits[first:stop, k::2, j::2, i::2]
            start, parity = np.divmod(np.add(before, (k, j, i)), 2)
            voxels[:] = cells[first:stop, *parity, *map(slice, start, start + voxels.shape[1:])]

    parallel_for(unpack_channels, len(cells))
    return logits
