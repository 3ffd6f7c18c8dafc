"""Encoders from Python, and graphs that other tools wrote."""

import json
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from onnx import TensorProto, helper, numpy_helper
from PIL import Image

import fedken

ENCODERS = Path(__file__).parents[2] / "crates/fedken-cli/tests/command/fixtures/encoders"
FEATURES = json.loads((ENCODERS / "features.json").read_text())


def test_embed_takes_paths_arrays_and_frames():
    photos = sorted((ENCODERS / "photos").iterdir())
    assert np.allclose(fedken.embed(photos, ENCODERS / "vit"), FEATURES["vit"], atol=1e-3)
    found = fedken.embed(np.asarray(Image.open(photos[2]))[None], ENCODERS / "vit")
    assert found.dtype == np.float32 and np.allclose(found, FEATURES["vit"][2:], atol=1e-3)
    assert np.allclose(
        fedken.embed(pd.read_csv(ENCODERS / "texts.csv"), ENCODERS / "bert"), FEATURES["bert"], atol=1e-4
    )


def pixel_graph(folder, side, factor):
    """Its features are the bytes that it is given, times a factor that is stored as external data."""
    shape = ["batch", side, side, 3]
    nodes = [
        helper.make_node("Cast", ["image"], ["floats"], to=TensorProto.FLOAT),
        helper.make_node("Mul", ["floats", "factor"], ["scaled"]),
        helper.make_node("Flatten", ["scaled"], ["out"]),
    ]
    ends = (
        [helper.make_tensor_value_info("image", TensorProto.UINT8, shape)],
        [helper.make_tensor_value_info("out", TensorProto.FLOAT, None)],
    )
    factors = numpy_helper.from_array(np.full((side, side, 3), factor, np.float32), "factor")
    model = helper.make_model(
        helper.make_graph(nodes, "pixels", *ends, [factors]), opset_imports=[helper.make_opsetid("", 18)]
    )
    onnx.save(model, folder / "pixels.onnx", save_as_external_data=True, location="pixels.onnx.data", size_threshold=0)
    return folder / "pixels.onnx"


@pytest.mark.parametrize("resample", [Image.Resampling.BILINEAR, Image.Resampling.BICUBIC])
def test_images_are_scaled_to_the_byte_as_pillow_scales_them(tmp_path, resample):
    graph, random = pixel_graph(tmp_path, 12, 2), np.random.default_rng(0)
    (tmp_path / "preprocessor_config.json").write_text(json.dumps({"size": 12, "resample": int(resample)}))
    for shape in [(12, 12), (5, 40), (1, 1), (333, 217), *random.integers(2, 60, (10, 2))]:
        image = random.integers(256, size=(*shape, 3), dtype=np.uint8)
        expected = np.asarray(Image.fromarray(image).resize((12, 12), resample)).reshape(1, -1)
        assert np.array_equal(fedken.embed(image[None], graph), 2.0 * expected), shape


def test_frames_of_text_train_and_the_recommended_encoder_is_for_text(tmp_path, monkeypatch):
    random, labels = np.random.default_rng(0), np.tile(["abc", "xyz"], 40)
    frame = pd.DataFrame({"note": [" ".join(random.choice(list(label), 8)) for label in labels]})
    sites = {"east": (frame, labels), "west": (frame[:20], labels[:20])}
    model = fedken.train(sites, tmp_path / "run", set={"model.weights": ENCODERS / "bert"}).model("east")
    assert list(model.predict(frame).label) == list(labels) and model.thin_classes == []
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "empty"))
    with pytest.raises(fedken.InputError, match="all-MiniLM-L6-v2"):
        fedken.inspect(sites, pretrained=True)


def test_a_graph_that_would_be_run_wrongly_is_refused(tmp_path):
    model = onnx.load(pixel_graph(tmp_path, 4, 1))
    model.graph.node.append(helper.make_node("Resize", ["scaled", "", "factor"], ["larger"], mode="cubic"))
    onnx.save(model, tmp_path / "cubic.onnx")
    with pytest.raises(fedken.InputError, match="bicubically"):
        fedken.embed(np.zeros((1, 4, 4, 3), np.uint8), tmp_path / "cubic.onnx")
