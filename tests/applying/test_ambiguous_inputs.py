"""`apply` reads ambiguous inputs correctly or warns, and its results keep their coordinates."""

import numpy as np
import pytest
from astropy.io import fits
from astropy.nddata import CCDData
from astropy.utils.masked import Masked
from astropy.wcs import WCS, DistortionLookupTable
from command_line import apply
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image

import kernelmatch as km

RGB = np.random.default_rng(0).integers(0, 256, (12, 20, 3)).astype(np.uint8)
PLANES = RGB.transpose(2, 0, 1)
VALUES = RGB[..., 0].astype(np.float32) + 1
SKY = {"CTYPE1": "RA---TAN", "CTYPE2": "DEC--TAN", "CRVAL1": 10.0, "CDELT1": -1e-3, "CDELT2": 1e-3}


@pytest.mark.parametrize("saved", ["hsv.fits", "hsv.tif", "hsv.npy"])
def test_an_unlabelled_colour_cube_is_told_from_a_result_of_hsv(saved):
    fits.writeto("rgb.fits", PLANES)
    apply("hsv", "--input", "rgb.fits", "--out", saved)
    for name in ("rgb.fits", saved):
        apply("histogram2d", "--input", name, "--out", "counts.npy", "--overwrite")
        assert_array_equal(np.load("counts.npy"), km.apply("histogram2d", RGB))


def test_three_bare_planes_get_a_warning():
    with pytest.warns(UserWarning, match="if they are colours, move that axis last"):
        km.apply("most_saturated", PLANES)


def test_a_parameter_of_a_skipped_operation_is_explained():
    with pytest.raises(km.KernelmatchError, match="min_value belongs to hsv"):
        km.apply("most_saturated", *PLANES[:2], min_value=40)


@pytest.mark.parametrize("mode", ["P", "CMYK", "YCbCr"])
def test_pillow_images_give_their_colours(mode):
    image = Image.fromarray(RGB).convert(mode)
    assert_array_equal(km.apply("hsv", image), km.apply("hsv", np.asarray(image.convert("RGB"))))


def test_astropy_masks_are_kept():
    assert_array_equal(np.isnan(km.apply("log10", Masked(VALUES, VALUES < 50))), VALUES < 50)


def test_half_a_cell_size_gets_a_warning():
    with pytest.warns(UserWarning, match="assuming dy=1"):
        km.apply("slope", VALUES, dx=30)


def test_an_unused_mask_is_named():
    CCDData(VALUES, unit="adu", mask=VALUES < 50).write("a.fits")
    assert "not used ([1] MASK)" in apply("log10", "--input", "a.fits", "--out", "b.npy")


@pytest.mark.parametrize(("seconds", "noted"), [(30.01, False), (60, True)])
def test_a_stack_of_unequal_exposures(seconds, noted):
    fits.writeto("a.fits", VALUES, fits.Header({"EXPTIME": 30}))
    fits.writeto("b.fits", VALUES, fits.Header({"EXPTIME": seconds}))
    printed = apply("stack_mean", "--input", "a.fits", "b.fits", "--out", "c.fits")
    assert ("exposures run from 30 to" in printed) == noted


def test_cards_with_no_space_after_the_sign(tmp_path):
    fits.writeto(path := tmp_path / "a.fits", VALUES.astype(np.uint16))
    path.write_bytes(path.read_bytes().replace(b"=" + b"32768".rjust(21), b"=32768".ljust(22)))
    assert b"BZERO   =32768" in path.read_bytes()
    assert_array_equal(km.apply("stack_mean", path), VALUES)


def test_numbers_for_images_in_any_notation():
    np.save("a.npy", VALUES)
    apply(
        *("calibrate", "--input", "a.npy", "--out", "b.npy"),
        *("--param", "bias=1e2", "dark=.5", "flat=1"),
    )
    assert_allclose(np.load("b.npy"), VALUES - 100.5)


def test_extensions_of_one_file_go_to_one_folder():
    chips = [fits.ImageHDU(VALUES * n, name="SCI", ver=n) for n in (1, 2)]
    fits.HDUList([fits.PrimaryHDU(), *chips]).writeto("a.fits")
    apply("log10", "--input", "a.fits[SCI,1]", "a.fits[SCI,2]", "--out", "out/")
    assert_allclose(fits.getdata("out/a_SCI_2.fits"), np.log10(VALUES * 2), rtol=1e-6)


@pytest.mark.parametrize("leading", [(1, 1), (4, 1), (2, 2)])
def test_radio_cubes_keep_each_axis_with_its_wcs(leading):
    cube = np.broadcast_to(VALUES, (*leading, *VALUES.shape))
    fits.writeto("a.fits", cube, fits.Header({**SKY, "CTYPE3": "STOKES", "CTYPE4": "FREQ"}))
    apply("log10", "--input", "a.fits", "--out", "b.fits")
    assert fits.getdata("b.fits").shape == cube.shape


def test_the_stack_of_a_cube_has_a_wcs_of_two_axes():
    header = fits.Header({"WCSAXES": 3, **SKY, "CTYPE3": "FREQ", "CRVAL3": 1e9, "PC3_3": 1.0})
    fits.writeto("a.fits", np.stack([VALUES, VALUES]), header)
    apply("stack_mean", "--input", "a.fits", "--out", "b.fits")
    assert WCS(fits.getheader("b.fits")).wcs.compare(WCS(fits.Header(SKY)).wcs)


def test_the_wcs_loads_without_its_distortion_tables():
    sky = WCS(fits.Header(SKY))
    sky.cpdis1 = sky.cpdis2 = DistortionLookupTable(np.zeros((2, 2), "f4"), (1, 1), (1, 1), (9, 9))
    units = sky.to_fits()
    units[0].data = VALUES
    units.writeto("a.fits")
    assert "distortion tables" in apply("log10", "--input", "a.fits", "--out", "b.fits")
    with fits.open("b.fits") as result:
        assert_allclose(WCS(result[0].header, result).wcs.crval, [10, 0])
