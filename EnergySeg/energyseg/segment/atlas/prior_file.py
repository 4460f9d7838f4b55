"""The file format of a prior: an .npz archive with a JSON header and no pickles."""

import json
import zipfile
import zlib
from dataclasses import asdict
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

from energyseg.core.errors import InputError
from energyseg.core.segments import Segment
from energyseg.core.volume import Volume
from energyseg.io.atomic import atomic_output_file
from energyseg.segment.atlas.components import (
    CURVATURES,
    INTENSITY_BINS,
    TABLE_RADIUS,
    Atlas,
    Profile,
    ShapeModel,
)

FORMAT_VERSION = 1
Components = tuple[tuple[Segment, ...], tuple[Atlas, ...], Profile, ShapeModel]


def validate_prior_path(path: Path) -> None:
    if path.suffix.lower() != ".npz":
        raise InputError(f"Can't write {path}: the name of a prior must end in .npz.")


def write_prior(
    path: Path,
    segments: tuple[Segment, ...],
    atlases: tuple[Atlas, ...],
    profile: Profile,
    shapes: ShapeModel,
) -> None:
    validate_prior_path(path)
    header = {
        "atlases": len(atlases),
        "segments": list(map(asdict, segments)),
        "step_mm": profile.step_mm,
        "size_spread": shapes.log_scale_std,
        "error_mm": shapes.error_mm,
    }
    arrays = {
        "format_version": np.array(FORMAT_VERSION),
        "header": np.array(json.dumps(header)),
        "intensities": profile.intensities,
        "patches": profile.patches,
        "curvatures": profile.curvatures,
        "mean": shapes.mean.array,
        "mean_affine": shapes.mean.affine,
        "modes": shapes.modes,
    }
    for n, atlas in enumerate(atlases):
        arrays |= {f"image_{n}": atlas.image.array, f"affine_{n}": atlas.image.affine}
        arrays |= {f"labels_{n}": atlas.labels.array, f"planes_{n}": atlas.planes}
    with atomic_output_file(path) as temporary_path, temporary_path.open("wb") as file:
        np.savez(file, **arrays)  # type: ignore[arg-type]


def read_prior(path: Path) -> Components:
    if not path.is_file():
        raise InputError(f"Can't read {path}. There is no such file or directory. Check the path.")
    try:
        with path.open("rb") as file, NpzFile(file, allow_pickle=False) as archive:
            if (version := int(archive["format_version"])) == FORMAT_VERSION:
                return _parse_archive(archive)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror or error}.") from error
    except MemoryError as error:
        raise InputError(
            f"Can't read {path}. It is damaged, or too large for the available memory. Learn "
            "the prior again, from fewer examples if necessary."
        ) from error
    except (KeyError, TypeError, ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(
            f"Can't read {path}. It is not a saved prior, or is damaged. Pass a directory of "
            "examples, or learn the prior again."
        ) from error
    raise InputError(
        f"Can't read {path}. Its format is version {version}, and this EnergySeg reads version "
        f"{FORMAT_VERSION}. Update EnergySeg, or learn the prior again."
    )


def _parse_archive(archive: NpzFile) -> Components:
    header = json.loads(str(archive["header"]))
    segments = (Segment(**item | {"colour": tuple(item["colour"])}) for item in header["segments"])
    atlases = tuple(
        Atlas(
            Volume(archive[f"image_{n}"], archive[f"affine_{n}"]),
            Volume(archive[f"labels_{n}"], archive[f"affine_{n}"]),
            archive[f"planes_{n}"],
        )
        for n in range(header["atlases"])
    )
    profile = Profile(
        header["step_mm"], archive["intensities"], archive["patches"], archive["curvatures"]
    )
    mean = Volume(archive["mean"], archive["mean_affine"])
    shapes = ShapeModel(mean, archive["modes"], header["size_spread"], header["error_mm"])
    if not (atlases and all(map(_is_valid_atlas, atlases)) and _is_valid_model(profile, shapes)):
        raise ValueError("The components of the prior are inconsistent.")
    return tuple(segments), atlases, profile, shapes


def _is_valid_model(profile: Profile, shapes: ShapeModel) -> bool:
    scalars = np.array([profile.step_mm, shapes.log_scale_std, shapes.error_mm], float)
    arrays = (scalars, profile.intensities, profile.patches, profile.curvatures, shapes.modes)
    return bool(
        all(np.isfinite(array).all() for array in (*arrays, shapes.mean.array))
        and scalars[:2].min() > 0
        and profile.patches.shape[1:] == (6,)
        and profile.intensities.shape
        == (len(profile.patches) + 1, 2 * TABLE_RADIUS + 1, INTENSITY_BINS)
        and profile.curvatures.shape == CURVATURES.shape
        and shapes.modes.shape[:-1] == shapes.mean.array.shape
    )


def _is_valid_atlas(atlas: Atlas) -> bool:
    image, labels = atlas.image.array, atlas.labels.array
    is_consistent = image.ndim == 3 and image.shape == labels.shape and labels.dtype in ("u1", "u2")
    return bool(is_consistent and labels.any() and np.isfinite(image).all())
