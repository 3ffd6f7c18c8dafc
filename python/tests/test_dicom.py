"""DICOM against pydicom, on the test files that come with it."""

import warnings
from pathlib import Path

import numpy as np
import pydicom
import pytest
from PIL import Image
from pydicom.pixels import apply_color_lut, apply_modality_lut, pixel_array

import fedken

FILES = Path(pydicom.__file__).parent / "data/test_files"
SIDE = 128
#: Those that pydicom reads and fedken refuses.
REFUSED = {
    "JPEG-LS": "JPEGLSNearLossless_08 JPEGLSNearLossless_16 MR_small_jpeg_ls_lossless",
    "JPEG-LS in color": "SC_rgb_jls_lossy_line SC_rgb_jls_lossy_sample",
    "JPEG of 12 bits": "JPGExtended",
    "JPEG 2000 in a box": "GDCMJ2K_TextGBR",
    "one bit": "liver_1frame liver_expb_1frame",
    "32 bits, as runs": "SC_rgb_rle_32bit SC_rgb_rle_32bit_2frame rtdose_rle rtdose_rle_1frame",
    "32 bits, big-endian": "rtdose_expb rtdose_expb_1frame",
    "halved colors, not compressed": "SC_ybr_full_422_uncompressed",
}


def as_a_viewer_shows(path):
    tags, pixels = pydicom.dcmread(path, force=True), pixel_array(path, index=0)
    if tags.PhotometricInterpretation == "PALETTE COLOR":
        return (apply_color_lut(pixels, tags) >> 8).astype(np.uint8)
    if pixels.ndim == 3:
        return np.round(pixels / (2**tags.BitsStored - 1) * 255).astype(np.uint8)
    values = apply_modality_lut(pixels, tags).astype(float)
    if "WindowCenter" in tags:
        centre, width = np.ravel(tags.WindowCenter)[0], np.ravel(tags.WindowWidth)[0]
        share = np.clip((values - centre + 0.5) / (width - 1) + 0.5, 0, 1)
    else:
        share = (values - values.min()) / max(np.ptp(values), 1e-9)
    return np.round(255 * (1 - share if tags.PhotometricInterpretation == "MONOCHROME1" else share)).astype(np.uint8)


@pytest.fixture(scope="module")
def levels():
    """The levels from 0 to 255 that a file is read as: a linear model's features are its input."""
    images = np.random.default_rng(0).integers(256, size=(20, SIDE, SIDE, 3), dtype=np.uint8)
    settings = {
        "model": {"name": "mlp", "hidden": []},
        "data.image_size": SIDE,
        "algorithm.name": "local",
        "unknown.detector": "msp",
    }
    model = fedken.train({"a": (images, np.arange(20) % 2)}, set=settings | {"training.rounds": 1}).model("a")
    black, white = model.features(np.stack([0 * images[0], 0 * images[0] + 255]))
    return lambda path: 255 * (model.features(path)[0] - black) / (white - black)


def test_each_file_has_pydicoms_pixels_or_is_refused_by_name(levels, tmp_path):
    agreed, refused = [], set()
    for path in sorted(FILES.glob("*.dcm")):
        try:
            with warnings.catch_warnings(action="ignore"):
                Image.fromarray(as_a_viewer_shows(path)).save(expected := tmp_path / f"{path.stem}.png")
        except (AttributeError, ValueError, RuntimeError, TypeError, pydicom.errors.InvalidDicomError):
            expected = None
        try:
            found = levels(path)
        except fedken.InputError as error:
            assert path.name in str(error)
            refused |= {path.stem} if expected else set()
            continue
        if expected:
            gap, syntax = abs(found - levels(expected)), pydicom.dcmread(path).file_meta.TransferSyntaxUID
            # Decoders of lossy JPEG may round, and spread colors, in their own ways.
            is_lossy = syntax in (pydicom.uid.JPEGBaseline8Bit, pydicom.uid.JPEG2000)
            agreed.append((path.name, float(gap.mean() if is_lossy else gap.max())))
    assert not [(name, gap) for name, gap in agreed if gap > 1.01]
    assert refused == set(" ".join(REFUSED.values()).split()) and len(agreed) >= 40


def test_monochrome_1_is_inverted_and_the_rescale_comes_before_the_window(levels, tmp_path):
    tags = pydicom.dcmread(FILES / "CT_small.dcm")
    tags.PixelData = np.full((128, 128), 600, "<i2").tobytes()
    tags.RescaleSlope, tags.RescaleIntercept, tags.WindowCenter, tags.WindowWidth = 2, -1100, 0.5, 401
    for colors, expected in (("MONOCHROME2", 191), ("MONOCHROME1", 64)):
        tags.PhotometricInterpretation = colors
        tags.save_as(tmp_path / "image.dcm")
        assert levels(tmp_path / "image.dcm") == pytest.approx(expected, abs=0.1)


def test_a_patient_stays_on_one_side_and_no_tag_reaches_the_run(tmp_path):
    tags, random = pydicom.dcmread(FILES / "CT_small.dcm"), np.random.default_rng(0)
    for number in range(240):
        patient = number // 4
        tags.PatientID, tags.PatientName = f"SECRET{patient}", "SECRET^NAME"
        tags.PixelData = random.integers(900, size=(128, 128), dtype="<i2").tobytes()
        (folder := tmp_path / "data" / ["east", "north"][patient % 2] / ["clear", "mass"][patient // 2 % 2]).mkdir(
            parents=True, exist_ok=True
        )
        tags.save_as(folder / f"{number}.dcm")
    run = fedken.train(tmp_path / "data", set={"data.image_size": 8, "training.rounds": 1})
    run.dump(run.path / "dump")
    tested = [
        int(Path(line.split(",")[1]).stem) // 4 for line in (run.path / "predictions.csv").read_text().splitlines()[1:]
    ]
    assert tested and all(tested.count(patient) == 4 for patient in tested)
    assert not [file for file in run.path.rglob("*") if file.is_file() and b"SECRET" in file.read_bytes()]
