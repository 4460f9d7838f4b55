"""A box-shaped liver whose volumes, margins and territories are known exactly."""

import numpy as np

import energyseg as es
from energyseg.liver import measure, resolve_options
from energyseg.liver.findings import Phase, Study, VeinBranch

# The liver spans R from -60 to 60, A from -40 to 40 and S from -30 to 30.
LIVER_MM = np.array([120, 80, 60])
# Centre and edge lengths. Lesion 1 is in VIII, 12 mm below the capsule, and lesion 2 in IVb.
LESION_BOXES = {1: ((34, 20, 14), (16, 16, 12)), 2: ((-14, -24, -12), (8, 8, 8))}
# Name, label, parent, start and end.
BRANCHES = [
    ("portal trunk", 1, None, (0, 0, -44), (0, 0, -4)),
    ("right portal vein", 1, 0, (0, 0, -4), (56, 0, -4)),
    ("left portal vein", 1, 0, (0, 0, -4), (-56, 0, -4)),
    ("inferior vena cava", 2, None, (0, -2, 44), (0, -2, 36)),
    ("right hepatic vein", 2, 3, (0, -2, 36), (50, -2, -20)),
    ("left hepatic vein", 2, 3, (0, -2, 36), (-50, -2, -20)),
]


def make_box_findings(steps=((0, 0, 2), (0, -1, 0), (1, 0, 0)), resect="", branches=BRANCHES):
    """Row n of `steps` is the RAS step of array axis n. Voxel faces pass through the origin."""
    steps = np.array(steps, float)
    half_shape = np.ceil((LIVER_MM / 2 + 8) @ np.abs(np.linalg.inv(steps))).astype(int)
    grid = es.Grid.from_steps(2 * half_shape, steps, (0.5 - half_shape) @ steps)
    ras = grid.get_positions()
    structures = (np.abs(ras) < LIVER_MM / 2).all(axis=-1).astype(np.uint8)
    for number, (center, size) in LESION_BOXES.items():
        structures[(np.abs(ras - center) < np.divide(size, 2)).all(axis=-1)] = number + 1
    r, a, s = np.moveaxis(ras, -1, 0)
    right = np.where(a > 0, np.where(s > 0, 8, 5), np.where(s > 0, 7, 6))
    segments = np.select([r > 0, r > -30, s > 0], [right, 4, 2], 3).astype(np.uint8)
    ct = es.Volume(np.where(structures > 1, 40, 110).astype(np.float32), grid.affine)
    veins, vein_branches = np.zeros(grid.shape, np.uint8), []
    for name, label, parent, start, end in branches:
        points = np.linspace(start, end, 57)
        vein_branches.append(VeinBranch(name, label, parent, 0.0, 3.0, points))
        veins[*grid.to_indices(points).round().astype(int).clip(0, 2 * half_shape - 1).T] = label
    study = Study(
        (Phase("portal", 160, 150, 110),),
        (ct,),
        ct.with_array(np.where(veins, 1, -1).astype(np.float32)),
        ct.with_array(segments),
        ct.with_array(veins),
        tuple(vein_branches),
    )
    return measure(ct, ct.with_array(structures), study, resolve_options({"resect": resect}))


def measure_ml(mask):
    return np.count_nonzero(mask.array) * mask.grid.voxel_ml
