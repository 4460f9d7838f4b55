"""Other tools for the same tasks, with typical settings and the inputs of EnergySeg's methods."""

import numpy as np
import SimpleITK as sitk
from scipy import ndimage
from skimage import draw, filters, graph, restoration, segmentation

from energyseg.core.volume import expand_box, find_bounding_box

GROW_FROM_SEEDS_MARGIN = 0.1
OUTLINE_MARGIN_MM = 25
LIVER_WINDOW = (-50, 250)
TRAINING_SAMPLE_COUNT = 3000


def to_sitk(volume, array=None):
    image = sitk.GetImageFromArray(volume.array if array is None else array)
    image.SetSpacing(volume.spacing[::-1].tolist())
    return image


def to_float(volume):
    return to_sitk(volume, volume.array.astype(np.float32))


def apply_liver_window(array):
    return array.clip(*LIVER_WINDOW).astype(np.float32)


def to_slice_coordinates(image, points):
    """Return the index of the slice with these RAS points, and their (n, 2) coordinates in it."""
    indices = image.grid.to_indices(points)
    return round(indices[0, 0]), indices[:, 1:]


def find_seed_box(seeds):
    """Where Grow from seeds works: the seeds' bounding box, grown by 10% a side."""
    box = find_bounding_box(seeds.array)
    margin = [GROW_FROM_SEEDS_MARGIN * (side.stop - side.start) for side in box]
    return expand_box(box, margin, seeds.array.shape)


def grow_from_seeds(image, seeds):
    """Slicer's Grow from seeds. Voxels beyond its box stay 0."""
    import vtk
    from vtk.util import numpy_support

    import slicer

    box = find_seed_box(seeds)

    def to_vtk(array):
        cropped = np.ascontiguousarray(array[box])
        data = vtk.vtkImageData()
        data.SetDimensions(cropped.shape[::-1])
        data.SetSpacing(image.spacing[::-1])
        data.GetPointData().SetScalars(numpy_support.numpy_to_vtk(cropped.ravel()))
        return data

    grower = slicer.vtkImageGrowCutSegment()
    grower.SetIntensityVolume(to_vtk(image.array))
    grower.SetSeedLabelVolume(to_vtk(seeds.array))
    grower.Update()
    labels = np.zeros_like(seeds.array)
    grown = numpy_support.vtk_to_numpy(grower.GetOutput().GetPointData().GetScalars())
    labels[box] = grown.reshape(labels[box].shape)
    return image.with_array(labels)


def grow_from_line(image, points):
    """Grow from seeds in a cube of twice the line's length, whose sides are the background."""
    ends = image.grid.to_indices(points).round().astype(int)
    middle = tuple(slice(n, n + 1) for n in ends.sum(axis=0) // 2)
    radius = np.linalg.norm(np.subtract(*points)) / image.spacing + 1
    cropped = image.crop(expand_box(middle, radius, image.array.shape))
    seeds = np.full(cropped.array.shape, 2, np.uint8)
    seeds[2:-2, 2:-2, 2:-2] = 0  # it grows nothing from the outermost layer
    seeds[draw.line_nd(*cropped.grid.to_indices(points), endpoint=True)] = 1
    return grow_from_seeds(cropped, cropped.with_array(seeds))


def run_morphological_chan_vese(image, initial):
    """In a box around the contour. It moves a voxel per iteration, and gets enough for 10 mm."""
    box = find_bounding_box(initial.array, OUTLINE_MARGIN_MM / image.spacing)
    window, iterations = apply_liver_window(image.array[box]), round(10 / image.spacing.min())
    return segmentation.morphological_chan_vese(window, iterations, initial.array[box])


def interpolate_contours(sparse):
    """The filter behind Slicer's Fill between slices."""
    import itk

    image = itk.image_from_array(np.ascontiguousarray(sparse.array, np.int16))
    image.SetSpacing(sparse.spacing[::-1].tolist())
    return itk.array_from_image(itk.morphological_contour_interpolator(image))


def run_active_contour(image, points):
    """With the settings of its own example, but with less blur and tension, which suit it here."""
    k, start = to_slice_coordinates(image, points)
    smooth = filters.gaussian(image.array[k] / image.array[k].max(), 2)
    curve = segmentation.active_contour(smooth, start, alpha=0.001, beta=10, gamma=0.01)
    return draw.polygon2mask(smooth.shape, curve)


def run_random_walker(image, seeds):
    """In the seeds' box, at the default tolerance, which stops far short of convergence."""
    box = find_seed_box(seeds)
    return segmentation.random_walker(
        apply_liver_window(image.array[box]), seeds.array[box], spacing=image.spacing, prob_tol=1
    )


def run_anisotropic_diffusion(image):
    return sitk.GradientAnisotropicDiffusion(to_float(image), image.spacing.min() / 16, 3.0, 1, 10)


def run_chambolle(image):
    """As many steps as ours, which leave it at a higher energy. By default it stops after a few."""
    return restoration.denoise_tv_chambolle(image.array.astype(np.float32), 10, 0, 40)


def run_n4(image):
    """As in its example: fitted to a shrunk copy. The size and the iterations are ours."""
    whole = to_float(image)
    small = sitk.Shrink(whole, [max(1, round((image.array.size / 20_000) ** (1 / 3)))] * 3)
    corrector = sitk.N4BiasFieldCorrectionImageFilter()
    corrector.SetMaximumNumberOfIterations([50, 30])
    corrector.Execute(small, sitk.OtsuThreshold(small, 0, 1))
    return whole / sitk.Exp(corrector.GetLogBiasFieldAsImage(whole))


def run_sobel(image):
    return filters.sobel(image.array.astype(np.float32))


def run_laplacian_of_gaussian(image):
    blurred = sitk.SmoothingRecursiveGaussian(to_float(image), 2 * image.spacing.min())
    return sitk.Laplacian(blurred)


def run_fuzzy_c_means(image):
    """The centres. Its tolerance is on the norm of all memberships' changes: 0.001 for each."""
    from skfuzzy.cluster import cmeans

    values = image.array.reshape(1, -1).astype(float)
    return np.sort(cmeans(values, 3, 2, 1e-3 * np.sqrt(values.size), 300, seed=0)[0].ravel())


def run_k_means(image):
    from sklearn.cluster import KMeans

    values = image.array.reshape(-1, 1).astype(np.float32)
    return KMeans(3, n_init=1, random_state=0).fit_predict(values)


def run_otsu_threshold(image):
    """Its least-error threshold, which is nearer to ours, fails on padded scans."""
    return sitk.OtsuThreshold(to_sitk(image))


def run_valley_threshold(image):
    """Whole numbers would get a bin each, which it fails to smooth to two peaks."""
    return image.array > filters.threshold_minimum(image.array.astype(np.float32), 256)


def run_confidence_connected(image, points):
    """After a blur, where ITK's guide has the slower curvature flow."""
    clicks = image.grid.to_indices(points).round().astype(int)[:, ::-1].tolist()
    smooth = sitk.SmoothingRecursiveGaussian(to_float(image), image.spacing.min())
    return sitk.ConfidenceConnected(smooth, clicks, 1, 2.5, 2)


def run_watershed(image):
    slopes = sitk.GradientMagnitudeRecursiveGaussian(to_float(image), 2.0)
    return sitk.MorphologicalWatershed(slopes, 5, False)


def run_superpixels(image):
    """Even regions of about the size of ours, though it joins none."""
    return segmentation.slic(
        apply_liver_window(image.array), 30, 0.1, spacing=image.spacing, channel_axis=None
    )


def classify_voxels(image, seeds, model):
    """Features like ours for every voxel, and a model fitted to as many examples."""
    values = apply_liver_window(image.array) / np.float32(100)
    blur = 4 / image.spacing
    means = [values, *(ndimage.gaussian_filter(values, s * blur, truncate=3) for s in (0.4, 1))]
    spread = ndimage.gaussian_filter(np.abs(values - means[1]), blur, truncate=3)
    points = np.stack([*means, spread], axis=-1).reshape(-1, 4)
    painted = np.flatnonzero(seeds.array)
    painted = painted[:: len(painted) // TRAINING_SAMPLE_COUNT + 1]
    model.fit(points[painted], seeds.array.ravel()[painted])
    return [model.predict(cropped) for cropped in np.array_split(points, len(image.array))]


def run_perceptron(image, seeds):
    from sklearn.neural_network import MLPClassifier

    model = MLPClassifier((12,), "tanh", solver="lbfgs", max_iter=500, random_state=0)
    return classify_voxels(image, seeds, model)


def run_radial_basis(image, seeds):
    from sklearn.kernel_approximation import Nystroem
    from sklearn.linear_model import RidgeClassifier
    from sklearn.pipeline import make_pipeline

    basis = Nystroem(n_components=24, random_state=0)
    return classify_voxels(image, seeds, make_pipeline(basis, RidgeClassifier()))


def run_gaussian_classes(image, seeds):
    """One Gaussian a label, with no refit and no new class."""
    from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis

    return classify_voxels(image, seeds, QuadraticDiscriminantAnalysis(reg_param=1e-3))


def run_shortest_path(image, points):
    """OpenCV's intelligent scissors are slower."""
    k, coordinates = to_slice_coordinates(image, points)
    costs = 1 / (1 + filters.sobel(filters.gaussian(apply_liver_window(image.array[k]))))
    indices = coordinates.round().astype(int)
    legs = zip(indices, np.roll(indices, -1, 0), strict=True)
    return [graph.route_through_array(costs, *leg) for leg in legs]


def blur_to_uint8(plane):
    """OpenCV's edge finders take only 8 bits."""
    import cv2

    low, high = LIVER_WINDOW
    grey = cv2.convertScaleAbs(
        plane.clip(low, high), None, *np.array([255, -255 * low]) / (high - low)
    )
    return cv2.GaussianBlur(grey, (0, 0), 1.5)


def run_canny(image):
    """It bridges no gaps."""
    import cv2

    return [cv2.Canny(blur_to_uint8(plane), 30, 60, L2gradient=True) for plane in image.array]


def run_hough_lines(image):
    import cv2

    return [cv2.HoughLinesP(edges, 1, np.pi / 180, 30, None, 5, 5) for edges in run_canny(image)]


def run_hough_circles(image):
    import cv2

    min_radius, max_radius = (round(mm / image.spacing[1]) for mm in (8, 50))
    settings = {"param1": 60, "param2": 30, "minRadius": min_radius, "maxRadius": max_radius}
    planes = map(blur_to_uint8, image.array)
    return [
        cv2.HoughCircles(plane, cv2.HOUGH_GRADIENT, 1, max_radius, **settings) for plane in planes
    ]
