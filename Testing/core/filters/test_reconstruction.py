"""Deconvolution, fusion and reconstruction."""

import numpy as np
import pytest
from scipy import ndimage
from scipy.spatial.transform import Rotation
from skimage import data, transform

import energyseg as es
from energyseg.cli import main
from energyseg.filters.reconstruction import operators
from energyseg.image.resample import resample
from helpers.measurement_phantoms import compute_psnr, make_variable_density_mask
from helpers.volumes import make_empty_volume, make_noisy_image

PHANTOM = transform.resize(data.shepp_logan_phantom(), (128, 128), 0, anti_aliasing=False)
EMPTY = make_empty_volume((24, 24, 24), (1, 1, 1))
BLOBS = 100.0 * (ndimage.gaussian_filter(make_noisy_image(EMPTY, 0, 99).array, 2) > 0)
STACKS = [
    make_noisy_image(stack, stack.array, 2)
    for spacing in 1 + 3 * np.eye(3)
    for stack in [resample(EMPTY.with_array(BLOBS), EMPTY.grid.with_spacing(spacing))]
]
ROTATION = Rotation.from_euler("xy", (20, 35), degrees=True).as_matrix()
OBLIQUE = es.Grid.from_steps((6, 20, 20), STACKS[0].grid.steps @ ROTATION, (0, 0, -9))
OPERATORS = {
    "blur": (operators.make_blur_operator(np.array([0, 1.0, 2])), (1, 5, 9, 11)),
    "k-space": (
        operators.make_fourier_operator(make_variable_density_mask(15, 0.3)),
        (2, 1, 15, 15),
    ),
    "radon": (operators.make_radon_operator(16, np.arange(0, 180, 25)), (1, 1, 16, 16)),
    "stacks": (
        operators.make_stack_operator(EMPTY.grid, [OBLIQUE, STACKS[1].grid]),
        (1, 24, 24, 24),
    ),
}


@pytest.mark.parametrize("name", OPERATORS)
def test_adjoint_identity(name):
    (operator, shape), rng = OPERATORS[name], np.random.default_rng(0)
    image = rng.normal(size=shape).astype(np.float32)
    measured = operator.forward(image)
    other = measured + rng.normal(size=measured.shape).astype(np.float32)
    assert np.vdot(measured, other).real == pytest.approx(
        np.vdot(image, operator.adjoint(other)), 1e-5
    )


def test_quarter_of_kspace_recovers_phantom_with_phase():
    spectrum = np.fft.fftshift(np.fft.fft2(np.fft.ifftshift(PHANTOM * np.exp(0.7j)), norm="ortho"))
    image = es.reconstruct_mri(spectrum * make_variable_density_mask(128, 0.25)).image.array[0]
    assert np.linalg.norm(image - PHANTOM) < 0.03 * np.linalg.norm(PHANTOM)


def test_sixty_views_outperform_filtered_backprojection():
    truth, angles = transform.downscale_local_mean(PHANTOM, 2), np.arange(60) * 3.0
    sinogram = transform.radon(truth, angles)
    result = es.reconstruct_ct(sinogram, angles)
    baseline = compute_psnr(transform.iradon(sinogram, angles), truth)
    assert compute_psnr(result.image.array[0], truth) > baseline + 5


def test_emission_preserves_counts_and_increases_likelihood():
    truth, angles = 20 * transform.downscale_local_mean(PHANTOM, 4), np.arange(30) * 6.0
    counts = np.random.default_rng(0).poisson(transform.radon(truth, angles))
    result = es.reconstruct_emission(counts, angles)
    assert result.image.array.sum() == pytest.approx(truth.sum(), rel=0.02)
    assert np.corrcoef(result.image.array.ravel(), truth.ravel())[0, 1] > 0.9
    assert (np.diff(result.energies) < 0).all()


def test_deconvolution_sharpens_in_millimetres():
    volume = make_empty_volume((24, 24, 24), (2, 1, 1))
    blurred = make_noisy_image(
        volume, ndimage.gaussian_filter(BLOBS, 4 / 2.355 / volume.spacing), 1
    )
    result = es.deconvolve(blurred, fwhm=4)
    assert compute_psnr(result.image.array, BLOBS) > compute_psnr(blurred.array, BLOBS) + 3
    assert result.energies[-1] < result.energies[0]


def test_fused_stacks_outperform_their_mean_despite_other_gains(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for number, stack in enumerate(STACKS, 1):
        es.write(stack.with_array(stack.array * number), f"{number}.nii")
    line = "filter 1.nii --method fuse-stacks --second 2.nii --third 3.nii -o fused.nii"
    assert main(line.split()) == 0
    fused, mean = es.read("fused.nii"), np.mean([resample(s, EMPTY.grid).array for s in STACKS], 0)
    assert fused.grid.matches(EMPTY.grid)
    assert compute_psnr(fused.array, BLOBS) > compute_psnr(mean, BLOBS) + 2


@pytest.mark.parametrize("shift_mm", [6, 99])
def test_misaligned_stack_is_refused(shift_mm):
    shifted = es.Volume(STACKS[1].array, STACKS[1].affine + shift_mm * np.eye(4, k=3))
    with pytest.raises(es.InputError, match="register them first"):
        es.fuse_stacks(STACKS[0], shifted)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: es.reconstruct_mri(np.zeros((4, 4))), "not all 0"),
        (lambda: es.reconstruct_mri(np.ones((4, 4)), strength=0), "strength must be positive"),
        (lambda: es.reconstruct_mri(np.ones((2, 2, 4, 4))), "2D or 3D"),
        (lambda: es.reconstruct_ct(np.ones((4, 3)), [0, 90]), "a column per angle"),
        (lambda: es.reconstruct_emission(-np.ones((4, 2)), [0, 90]), "negative"),
        (lambda: es.fuse_stacks(*STACKS, spacing=0.001), "GB of memory"),
    ],
)
def test_invalid_data_is_refused(call, message):
    with pytest.raises(es.InputError, match=message):
        call()
