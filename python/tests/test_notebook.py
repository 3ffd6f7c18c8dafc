"""Work without folders: DataFrames in, and tables and figures out."""

import pickle
import subprocess
import sys
import tempfile
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from scipy.stats import ttest_rel

import fedken

QUICK = {"algorithm.name": "fedavg", "training.rounds": 3}


@pytest.fixture(scope="module")
def frame():
    random, kind = np.random.default_rng(0), np.arange(600) % 2
    columns = {"width": kind + 0.6 * random.normal(size=600), "weight": random.normal(size=600)}
    return pd.DataFrame(
        {"site": np.repeat(["<b>east", "north"], 300), "label": np.array(["ok", "worn"])[kind], **columns}
    )


def test_a_frame_is_trained_on_again_and_again_with_no_folder(frame):
    far = frame[["width", "weight"]] + 30
    first, second = (fedken.train(frame, set=QUICK, unknown={"far": far}) for _ in range(2))
    assert first.path != second.path and first.summary["weights_sha256"] == second.summary["weights_sha256"]
    assert first.clients == ["<b>east", "north"] and first.summary["unknown"]["fused"]["far"]["auroc"] > 0.99
    assert "&lt;b&gt;east" in first._repr_html_() and f"{first.summary['accuracy']:.1%}" in first._repr_html_()
    model = first.model("north")
    answers, probabilities = model.predict(frame, keep="site"), model.predict_proba(frame)
    assert np.allclose(probabilities.max(axis=1), answers.confidence, atol=1e-5) and answers[0].kept == {
        "site": "<b>east"
    }
    assert np.array_equal(np.array(model.classes)[model.logits(frame).argmax(axis=1)], answers.label)


def test_the_folder_goes_with_python_and_nothing_optional_is_imported():
    program = """
import sys, numpy, fedken
print(fedken.train({"a": (numpy.eye(99), numpy.arange(99) % 2)}, set={"training.rounds": 1}).path)
assert not {"torch", "sklearn", "pandas"} & set(sys.modules)
"""
    assert not Path(subprocess.check_output([sys.executable, "-c", program], text=True).strip()).parent.exists()


def test_a_comparison_is_a_frame_a_table_for_a_paper_and_figures(frame, tmp_path, capsys):
    frame.to_csv(tmp_path / "data.csv", index=False)
    (tmp_path / "study.toml").write_text("""
data.path = "data.csv"
training.rounds = 2
[rows.slow]
algorithm.name = "local"
training.learning_rate = 1e-9
[rows.swept]
algorithm.name = "fedavg"
sweep.training.learning_rate = [1e-9, 0.05]
""")
    table = fedken.compare(tmp_path / "study.toml", seeds=3)
    assert capsys.readouterr().err.count("finished, accuracy") == 3 * len(["slow", 1e-9, 0.05, "alone"])
    runs, cell = table.to_frame(), table["rows"][1]["cells"]["accuracy"]
    swept, slow = runs[runs.row == "swept"], runs[runs.row == "slow"]
    assert len(swept) == 6 and set(swept[swept.chosen]["training.learning_rate"]) == {0.05}
    assert list(swept[swept.chosen].accuracy) == cell["values"] and swept.validation_accuracy.notna().all()
    assert cell["p_value"] == pytest.approx(ttest_rel(cell["values"], slow.accuracy).pvalue)
    latex = (table.path / "table.tex").read_text()
    assert (
        "\\toprule" in latex and f"\\textbf{{{100 * cell['mean']:.1f}" in latex and "mask\\_external\\_classes" in latex
    )
    assert "mask_external_classes" in table._repr_html_() and pickle.loads(pickle.dumps(table)) == table
    figures = [*(table.path / "figures").iterdir(), *fedken.train(frame, set=QUICK).figures().iterdir()]
    assert len(figures) > 3 and all(
        len(ElementTree.parse(file).getroot()) > 5 and "var(" not in file.read_text() for file in figures
    )


def test_errors_name_arguments_and_data(frame, tmp_path):
    run = fedken.train(frame, tmp_path / "run", set=QUICK)
    cases = {
        "another `out`, or pass `resume=True`": lambda: fedken.train(frame, run.path, set=QUICK),
        "training.rounds": lambda: fedken.train(frame, set={"training.rounds": "many"}),
        "^the data": lambda: fedken.train(frame.drop(columns="label")),
        "the site `b`": lambda: fedken.inspect({"a": (np.eye(9), np.arange(9)), "b": (np.eye(9), np.arange(8))}),
        "the DataFrame": lambda: run.model("north").predict(frame.drop(columns="width")),
    }
    for words, call in cases.items():
        with pytest.raises(fedken.InputError, match=words) as raised:
            call()
        assert "--" not in str(raised.value) and f"{tempfile.gettempdir()}/fedken-" not in str(raised.value)


def test_a_detector_pickles():
    features = np.random.default_rng(0).normal(size=(60, 4))
    detector = fedken.Detector(features, np.arange(60) % 2, "knn", k=3, allow_samples=True)
    assert np.array_equal(pickle.loads(pickle.dumps(detector)).scores(features + 1), detector.scores(features + 1))
