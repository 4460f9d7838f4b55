"""GrowCut in a bounding box that expands until it contains every object."""

from dataclasses import dataclass

import numpy as np

from energyseg.core.errors import InputError
from energyseg.core.progress import Progress
from energyseg.core.volume import Array, Box, Volume, get_nonzero_box
from energyseg.methods.result import Result
from energyseg.segment.seeds import (
    LEAK_WARNING,
    compute_fingerprint,
    find_border_label,
    find_enclosing_label,
    find_seed_indices,
    get_domain_box,
    get_initial_box,
    restrict_seeds_to_mask,
    warn_about_unreached_voxels,
)
from energyseg.solvers.box_expansion import (
    FACES,
    find_expandable_faces,
    get_face,
    solve_in_expanding_box,
)
from energyseg.solvers.geodesic import (
    GeodesicField,
    compute_geodesic_distance,
    update_geodesic_distance,
)

# A face truncates an object if it holds this fraction of the object's largest cross-section.
TRUNCATION_FRACTION = 0.01
# Where background seeds enclose all others, a small cross-section on a face is a leak.
ENCLOSED_TRUNCATION_FRACTION = 0.4


@dataclass(frozen=True)
class _State:
    """The field in each box that was tried, so that a rerun can update it."""

    fingerprint: tuple[object, ...]
    fields: list[tuple[Box, GeodesicField]]


def solve_grow_cut(
    image: Volume,
    seeds: Volume,
    mask: Volume | None,
    seed_locality: float,
    progress: Progress,
    previous: Result | None,
) -> Result:
    seeds, warnings = restrict_seeds_to_mask(seeds, mask)
    seed_indices = find_seed_indices(seeds.array)
    if np.ptp(seeds.array.take(seed_indices)) == 0:
        raise InputError(
            "grow-cut needs seeds of two labels or more. Paint the background with another "
            "label, or use graph-cut, which can infer it."
        )
    limit = get_domain_box(seeds, mask)
    state = _State(compute_fingerprint([image, mask], seed_locality), [])
    old = previous and previous.state
    cached = old.fields if isinstance(old, _State) and old.fingerprint == state.fingerprint else []

    def solve_box(box: Box, stage: Progress) -> tuple[tuple[Array, int], Array]:
        if field := next((field for cached_box, field in cached if cached_box == box), None):
            field = update_geodesic_distance(field, seeds.array[box], stage)
        else:
            field = compute_geodesic_distance(
                image.array[box],
                seeds.array[box],
                image.spacing,
                mask=mask.array[box] if mask else None,
                distance_penalty=seed_locality,
                progress=stage,
            )
        state.fields.append((box, field))
        background, _ = find_border_label(field.labels)
        faces = find_expandable_faces(box, limit)
        if faces.any():
            faces = _find_truncating_faces(field.labels, seeds.array[box], background, faces)
        return (field.labels, background), faces

    # The parts of a mask may be connected anywhere, so it is always searched whole.
    box = limit if mask else get_initial_box(seeds, limit)
    (box_labels, background), box = solve_in_expanding_box(solve_box, box, limit, progress)
    labels = np.full(seeds.array.shape, 0 if mask else background, seeds.array.dtype)
    labels[box] = box_labels
    if mask:
        warnings += warn_about_unreached_voxels(mask, labels)
    elif not find_enclosing_label(seeds, seed_indices):
        warnings += (LEAK_WARNING,)
    progress(1.0, preview=lambda: image.with_array(labels))
    return Result(image.with_array(labels), warnings=warnings, state=state)


def _find_truncating_faces(labels: Array, seeds: Array, background: int, faces: Array) -> Array:
    """Flag those of `faces` that truncate an object."""
    object_box = get_nonzero_box((seeds != 0) & (seeds != background))
    is_enclosed = find_expandable_faces(object_box, get_nonzero_box(seeds))[faces].all()
    fraction = ENCLOSED_TRUNCATION_FRACTION if is_enclosed else TRUNCATION_FRACTION
    truncating = np.zeros(len(FACES), bool)
    for index in np.flatnonzero(faces).tolist():
        face, planes = get_face(labels, index), np.moveaxis(labels, FACES[index][0], 0)
        for label in np.unique(face[face != background]):
            max_area = max(np.count_nonzero(plane == label) for plane in planes)
            truncating[index] |= np.count_nonzero(face == label) > fraction * max_area
    return truncating
