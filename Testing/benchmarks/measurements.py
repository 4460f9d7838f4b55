"""Vessels, walls, comparison and reconstruction beside their peers, in CPU seconds."""

from functools import partial

import kimimaro
import numpy as np
import pyezzi
import sigpy.mri
import slgbuilder
import surface_distance
from scipy import ndimage
from scipy.spatial import KDTree
from skimage import data, restoration, transform

import energyseg as es
from benchmarks.cases import LIVER_DIRECTORY, list_cases, read_volumes, select_cases
from benchmarks.tables import format_significant, print_table
from benchmarks.timing import time_cpu
from energyseg.image.morphology import label_components
from energyseg.image.resample import resample
from energyseg.solvers.mrf.surfaces import solve_coupled_surfaces
from helpers.data import DATA_DIRECTORY
from helpers.measurement_phantoms import compute_psnr, make_shell, make_variable_density_mask

CENTRELINE_CASES, PATHS_PER_CASE = 4, 5


def measure_job(job, score, run_count=2):
    """Return the formatted score, and the CPU time of the last run."""
    for _ in range(run_count):
        result, seconds = time_cpu(job)
    return score(result), format_significant(seconds)


def iter_vessel_rows():
    errors, times = [], []
    cases = [case for case in list_cases("liver", "validation") if "msd08" in case["id"]]
    for case in select_cases(cases[:CENTRELINE_CASES]):
        ct, veins = read_volumes(case["directory"], "ct", "vessels")
        portal = veins.with_array(veins.array == 1)
        tree = es.vessel_tree(ct, portal)
        tips = [line for n, line in enumerate(tree.lines, 1) if n not in tree.table["parent"]]
        for tip in sorted(tips, key=len)[-PATHS_PER_CASE:]:
            points = [line[len(line) // 2] for line in (tree.lines[0], tip)]
            expected = KDTree(es.centreline(ct, points, portal).points)
            result, seconds = time_cpu(partial(es.centreline, ct, points))
            errors.append(expected.query(result.points)[0].mean())
            times.append(seconds)
    accurate = f"{np.less(errors, 2).sum()} of {len(errors)} under 2 mm"
    text = f"median error {np.median(errors):.1f} mm; {accurate}"
    yield "`centreline`", text, format_significant(np.median(times)), "", "", ""

    (veins,) = read_volumes(LIVER_DIRECTORY / "crlm_1004", "vessels")
    components = label_components(veins.array == 1, 26)[0]
    mask = veins.with_array(components == np.bincount(components[components > 0]).argmax())
    options = {"anisotropy": tuple(mask.spacing), "dust_threshold": 0, "progress": False}
    yield (
        "`vessel-tree`, a portal vein's length",
        *measure_job(
            lambda: es.vessel_tree(mask, mask), lambda r: f"{sum(r.table['length_mm']):.0f} mm"
        ),
        "kimimaro",
        *measure_job(
            lambda: kimimaro.skeletonize(mask.array, {"scale": 1.6, "const": 3}, **options),
            lambda skeletons: f"{skeletons[1].cable_length():.0f} mm",
        ),
    )


def solve_with_slgbuilder(costs):
    layers = [slgbuilder.GraphObject(np.moveaxis(layer, -1, 0)) for layer in costs]
    builder = slgbuilder.MaxflowBuilder(capacity_type=np.float64)
    builder.add_objects(layers)
    builder.add_layered_boundary_cost()
    builder.add_layered_smoothness(delta=1, wrap=False)
    builder.add_layered_containment(layers[1], layers[0], min_margin=4, max_margin=20)
    builder.solve()
    return np.array([builder.what_segments(layer).sum(axis=0) - 1 for layer in layers])


def iter_wall_rows():
    costs = np.random.default_rng(0).normal(0, 0.3, (2, 10, 60, 64))
    costs -= np.exp(-0.2 * (np.arange(64) - np.reshape([24, 36], (2, 1, 1, 1))) ** 2)
    nodes = np.arange(600).reshape(10, 60)
    edges = np.c_[
        [nodes[1:].ravel(), nodes[:-1].ravel()], [nodes[:, 1:].ravel(), nodes[:, :-1].ravel()]
    ]
    arguments = costs.reshape(2, 600, 64), edges, np.ones_like(edges[0]), 0.0 * edges[0], (4, 20)

    def score_heights(heights):
        return f"energy {np.take_along_axis(costs, heights.reshape(2, 10, 60, 1), 3).sum():.1f}"

    yield (
        "The cut of `coupled-surfaces`, generated costs",
        *measure_job(lambda: solve_coupled_surfaces(*arguments)[0], score_heights),
        "slgbuilder",
        *measure_job(lambda: solve_with_slgbuilder(costs), score_heights),
    )
    image, radii = make_shell()
    wall = abs(radii - 22) < 2

    def score_thickness(thickness):
        return f"{thickness[wall].mean():.2f} mm"

    yield (
        "`wall-thickness`, generated 4 mm shell",
        *measure_job(
            lambda: es.wall_thickness(image, image.with_array(wall)).image.array, score_thickness
        ),
        "pyezzi",
        *measure_job(
            lambda: pyezzi.compute_thickness_cardiac(radii <= 20, radii < 24), score_thickness
        ),
    )


def iter_comparison_rows():
    (labels,) = read_volumes(LIVER_DIRECTORY / "lits_000", "labels")
    liver = labels.with_array(labels.array > 0)
    shifted = liver.with_array(np.roll(liver.array, (1, 4), (0, 2)))

    def compare_with_peer():
        distances = surface_distance.compute_surface_distances(
            liver.array, shifted.array, liver.spacing
        )
        mean = np.mean(surface_distance.compute_average_surface_distance(distances))
        return mean, surface_distance.compute_robust_hausdorff(distances, 95)

    def compare_labels():
        table = es.compare(liver, shifted, liver).table
        return table["mean_distance_mm"] + table["hausdorff_95_mm"]

    def format_distances(values):
        return "mean {:.2f}, 95% {:.2f} mm".format(*values)

    peer_row = measure_job(compare_with_peer, format_distances, 1)
    yield (
        "`compare`, a shifted liver",
        *measure_job(compare_labels, format_distances, 1),
        "surface-distance",
        *peer_row,
    )


def iter_reconstruction_rows():
    phantom = transform.resize(data.shepp_logan_phantom(), (256, 256), 0, anti_aliasing=False)
    kspace = sigpy.fft(phantom.astype(np.complex64)) * make_variable_density_mask(256, 0.25)
    coils = np.ones((1, 256, 256), np.complex64)

    def score_error(image):
        return f"{np.linalg.norm(abs(image) - phantom) / np.linalg.norm(phantom):.1%} error"

    def run_sigpy():
        app = sigpy.mri.app.TotalVariationRecon(
            kspace[None], coils, 0.03, max_iter=300, show_pbar=False
        )
        return app.run()

    row = measure_job(lambda: es.reconstruct_mri(kspace).image.array[0], score_error)
    yield (
        "`reconstruct_mri`, 25% of k-space",
        *row,
        "sigpy",
        *measure_job(run_sigpy, score_error, 1),
    )

    (ct,) = read_volumes(LIVER_DIRECTORY / "lits_001", "ct")
    truth = transform.resize(ct.array[len(ct.array) // 2].clip(-1000) / 1000 + 1, (256, 256))
    truth *= np.hypot(*(np.indices(truth.shape) - 128)) < 126
    sinogram = transform.radon(truth, angles := np.arange(60) * 3.0)

    def score_psnr(image):
        return f"{compute_psnr(image, truth):.1f} dB"

    def run_sart():
        image = None
        for _ in range(3):
            image = transform.iradon_sart(sinogram, angles, image)
        return image

    row = measure_job(lambda: es.reconstruct_ct(sinogram, angles).image.array[0], score_psnr, 1)
    yield (
        "`reconstruct_ct`, 60 views",
        *row,
        "scikit-image iradon_sart",
        *measure_job(run_sart, score_psnr, 1),
    )

    (heart,) = read_volumes(sorted(DATA_DIRECTORY.glob("organs/msd02_*"))[-1], "image")
    heart, rng = resample(heart, heart.grid.with_spacing(4 / 3)), np.random.default_rng(0)
    truth, noise = heart.array, 0.01 * heart.array.max()
    stacks = [
        resample(heart, heart.grid.with_spacing(np.where(axis, 4, heart.spacing)))
        for axis in np.eye(3)
    ]
    stacks = [stack.with_array(rng.normal(stack.array, noise)) for stack in stacks]
    spacing = float(heart.spacing.mean())
    yield (
        "`fuse-stacks`, three of 4 mm",
        *measure_job(
            lambda: resample(es.fuse_stacks(*stacks, spacing=spacing).image, heart.grid).array,
            score_psnr,
        ),
        "Interpolated mean",
        *measure_job(
            lambda: np.mean([resample(s, heart.grid).array for s in stacks], 0), score_psnr
        ),
    )
    sigmas = 4 / 2.3548 / heart.spacing
    blurred = heart.with_array(rng.normal(ndimage.gaussian_filter(truth, sigmas), noise))
    kernel = ndimage.gaussian_filter(np.pad([[[1.0]]], 4), sigmas)
    padded = np.pad(blurred.array.clip(0), 8, "symmetric").astype(np.float32)
    yield (
        f"`deconvolve`, from {score_psnr(blurred.array)}",
        *measure_job(lambda: es.deconvolve(blurred, fwhm=4).image.array, score_psnr, 1),
        "scikit-image richardson_lucy",
        *measure_job(
            lambda: restoration.richardson_lucy(padded, kernel, 15, False)[8:-8, 8:-8, 8:-8],
            score_psnr,
            1,
        ),
    )


if __name__ == "__main__":
    sections = iter_vessel_rows, iter_wall_rows, iter_comparison_rows, iter_reconstruction_rows
    rows = (row for section in sections for row in section())
    print_table("measurements", ["Job", "Result", "CPU s", "Peer", "Its result", "CPU s"], rows)
