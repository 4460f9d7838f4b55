"""The speed benchmark's jobs: their inputs on a real case, and their peers."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
from scipy import ndimage
from skimage.measure import find_contours

import energyseg as es
from benchmarks import peers
from benchmarks.cases import list_cases
from energyseg.cli.flags import format_flag
from energyseg.cli.methods import get_command_name
from helpers.cine_phantoms import make_breathing_cine
from helpers.data import DATA_DIRECTORY
from helpers.known_warps import apply_warp, make_smooth_warp, simulate_other_phase
from helpers.outlines import make_circle_points, make_perturbed_mask, measure_longest_axial_diameter

WIRE_POINTS = 12
WARP_MM = 20
BREATHING_FRAMES = 4
LIVER_EXAMPLES = 4
HIPPOCAMPUS, HEART = "hippocampus/hippocampus_215", "cardiac_sunnybrook/SCD0000101"


class BenchmarkCase:
    """A labelled case, and the inputs that a user would add. Its files are attributes too."""

    def __init__(self, relative_path, temporary_directory):
        self.directory = DATA_DIRECTORY / relative_path
        self.name = self.directory.name
        self.temporary_directory = Path(temporary_directory, self.name)
        self.temporary_directory.mkdir()
        self._cases = {case["id"]: case for case in list_cases(self.directory.parent.name)}
        self._files = {}

    def __getattr__(self, name):
        path = self.directory / f"{name}.nii.gz"
        setattr(self, name, volume := es.read(path))
        self._files[volume] = path
        return volume

    def get_path(self, volume):
        if volume not in self._files:
            self._files[volume] = self.temporary_directory / f"{len(self._files)}.nii.gz"
            es.write(volume, self._files[volume])
        return self._files[volume]

    def write_inputs(self, inputs):
        """Return `inputs` with volumes replaced by their files' paths, and points by lists."""

        def to_literal(value):
            if isinstance(value, np.ndarray):
                return value.tolist()
            return str(self.get_path(value) if isinstance(value, es.Volume) else value)

        return {key: to_literal(value) for key, value in inputs.items()}

    def build_arguments(self, name, inputs):
        """Return the command line of a job."""
        inputs, directory = self.write_inputs(inputs), self.temporary_directory
        if name in ("liver", "register"):
            return [name, *inputs.values(), "-o", directory / name]
        if name == "learn":
            return [name, inputs["image"], "--merge-labels", "-o", directory / "result.npz"]
        choice = ["--frame", 0] if name == "track" else ["--method", name]
        arguments = [get_command_name(es.METHODS[name]), inputs.pop("image"), *choice]
        for key, value in inputs.items():
            values = [value] if isinstance(value, str) else np.ravel(value).round(4)
            arguments += [format_flag(key), *values]
        return [*arguments, "-o", directory / "result.nii.gz"]

    @cached_property
    def scan(self):
        return self.ct if (self.directory / "ct.nii.gz").exists() else self.image

    @cached_property
    def frames(self):
        """A series that starts at the labelled frame."""
        if frame := self._cases[self.name].get("ed_frame"):
            return self.cine.with_array(np.roll(self.cine.array, -frame, axis=0))
        return make_breathing_cine(self.ct, self.labels, BREATHING_FRAMES)[0]

    @cached_property
    def examples(self):
        """A directory of training cases from the same set."""
        names = [name for name, case in self._cases.items() if case["split"] == "train"]
        (directory := self.temporary_directory / "examples").mkdir()
        for name in names[: LIVER_EXAMPLES if self.directory.parent.name == "liver" else None]:
            (directory / name).symlink_to((self.directory.parent / name).resolve())
        return directory

    @cached_property
    def prior(self):
        es.learn(self.examples, merge_labels=True).save(
            path := self.temporary_directory / "prior.npz"
        )
        return path

    @cached_property
    def largest_slice(self):
        """The slice with the most liver."""
        return int(np.count_nonzero(self.labels.array, axis=(1, 2)).argmax())

    def to_ras_in_slice(self, pixels):
        return self.ct.grid.to_ras(
            np.insert(np.array(pixels, float), 0, self.largest_slice, axis=1)
        )

    @cached_property
    def innermost_pixel(self):
        """The pixel of that slice that is furthest inside healthy liver, and how far."""
        depth = ndimage.distance_transform_edt(self.labels.array[self.largest_slice] == 1)
        return np.unravel_index(depth.argmax(), depth.shape), depth.max()

    @cached_property
    def click(self):
        return self.to_ras_in_slice([self.innermost_pixel[0]])

    @cached_property
    def circle(self):
        return self.to_ras_in_slice(make_circle_points(*self.innermost_pixel))

    @cached_property
    def rim(self):
        outline = max(find_contours(self.labels.array[self.largest_slice] > 0, 0.5), key=len)
        return self.to_ras_in_slice(outline[:: len(outline) // WIRE_POINTS + 1].round())

    @cached_property
    def diameter(self):
        """The end points of the largest lesion's longest axial diameter."""
        components, _ = ndimage.label(self.labels.array == 2)
        largest = components == np.bincount(components[components > 0]).argmax()
        return measure_longest_axial_diameter(self.labels.with_array(largest))[1]

    @cached_property
    def coarse_labels(self):
        return make_perturbed_mask(self.labels)

    @cached_property
    def biased(self):
        """The CT made positive and given a bias field, since no large MRI is available."""
        ramp = np.linspace(0.85, 1.15, self.ct.array.shape[2], dtype=np.float32)
        return self.ct.with_array(((self.ct.array + 1024).clip(0) * ramp).astype(np.int16))

    @cached_property
    def warped(self):
        return simulate_other_phase(apply_warp(self.ct, make_smooth_warp(self.ct.grid, WARP_MM)))


@dataclass(frozen=True)
class Peer:
    name: str
    run: Callable
    # Too slow to run on more than the first scan.
    is_slow: bool = False
    # The names of the case's attributes that it takes, if not the job's own inputs.
    inputs: tuple[str, ...] = ()


class Job:
    """Keywords map the method's inputs to attributes of a `BenchmarkCase`.

    A job with a `small_case` of its own has the first liver scan as its large one.
    """

    def __init__(self, peer=None, small_case=None, image="scan", **inputs):
        self.peer, self.small_case, self.inputs = peer, small_case, {"image": image, **inputs}

    def get_inputs(self, case):
        return {name: getattr(case, attribute) for name, attribute in self.inputs.items()}


GROW_FROM_SEEDS = Peer("Grow from seeds", peers.grow_from_seeds, inputs=("ct", "seeds"))
JOBS = {
    "liver": Job(GROW_FROM_SEEDS),
    "graph-cut": Job(GROW_FROM_SEEDS, seeds="seeds"),
    "grow-cut": Job(GROW_FROM_SEEDS, seeds="seeds"),
    "one-stroke": Job(Peer("Grow from seeds in a cube", peers.grow_from_line), points="diameter"),
    "level-set": Job(
        Peer(
            "scikit-image morphological Chan-Vese", peers.run_morphological_chan_vese, is_slow=True
        ),
        initial="coarse_labels",
    ),
    "snake": Job(Peer("scikit-image active_contour", peers.run_active_contour), points="circle"),
    "random-walker": Job(
        Peer("scikit-image cg_j", peers.run_random_walker, is_slow=True), seeds="seeds"
    ),
    "perona-malik": Job(Peer("SimpleITK diffusion", peers.run_anisotropic_diffusion, is_slow=True)),
    "total-variation": Job(Peer("scikit-image Chambolle", peers.run_chambolle, is_slow=True)),
    "bias-field": Job(
        Peer("SimpleITK N4, which it wraps", peers.run_n4, is_slow=True), image="biased"
    ),
    "sobel": Job(Peer("scikit-image sobel", peers.run_sobel)),
    "laplacian-of-gaussian": Job(
        Peer("SimpleITK blur, Laplacian", peers.run_laplacian_of_gaussian)
    ),
    "fuzzy-c-means": Job(Peer("scikit-fuzzy", peers.run_fuzzy_c_means, is_slow=True)),
    "k-means": Job(Peer("scikit-learn KMeans", peers.run_k_means)),
    "optimal-threshold": Job(Peer("SimpleITK Otsu", peers.run_otsu_threshold)),
    "valley-threshold": Job(Peer("scikit-image threshold_minimum", peers.run_valley_threshold)),
    "region-growing": Job(
        Peer("SimpleITK ConfidenceConnected", peers.run_confidence_connected), points="click"
    ),
    "basins": Job(Peer("SimpleITK watershed", peers.run_watershed, is_slow=True)),
    "split-and-merge": Job(Peer("scikit-image SLIC", peers.run_superpixels, is_slow=True)),
    "back-propagation": Job(Peer("scikit-learn MLP", peers.run_perceptron), seeds="seeds"),
    "radial-basis": Job(Peer("scikit-learn Nystroem", peers.run_radial_basis), seeds="seeds"),
    "adaptive": Job(Peer("scikit-learn QDA", peers.run_gaussian_classes), seeds="seeds"),
    "live-wire": Job(
        Peer("scikit-image route_through_array", peers.run_shortest_path), points="rim"
    ),
    "hough-circles": Job(Peer("OpenCV HoughCircles", peers.run_hough_circles)),
    # scikit-image's ellipses take minutes a slice, and OpenCV's generalised transform is 2D.
    "hough-ellipses": Job(),
    "hough-shape": Job(initial="labels"),
    "hough-lines": Job(Peer("OpenCV HoughLinesP", peers.run_hough_lines)),
    "edge-linking": Job(Peer("OpenCV Canny, no linking", peers.run_canny)),
    # The section `registration` times its peers.
    "register": Job(moving="warped"),
    "learn": Job(small_case=HIPPOCAMPUS, image="examples"),
    "multi-atlas": Job(small_case=HIPPOCAMPUS, examples="prior"),
    "shape-prior": Job(small_case=HIPPOCAMPUS, examples="prior"),
    "leventon": Job(small_case=HIPPOCAMPUS, examples="prior"),
    "track": Job(small_case=HEART, image="frames", labels="labels"),
}
