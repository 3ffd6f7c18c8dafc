"""The package, as its page describes it."""

import json
import os
import pickle
import re
import signal
import subprocess
import sysconfig
import threading
import time
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.datasets import load_breast_cancer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.neighbors import NearestNeighbors
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import fedken

COMMAND = Path(sysconfig.get_path("scripts")) / "fedken"


def test_arrays_train_as_the_command_trains_their_files(tmp_path, sites, quick, draw):
    run = fedken.train(sites, out=tmp_path / "run", set=quick)
    settings = [f"--set={key}={str(value).lower()}" for key, value in quick.items()]
    words = [COMMAND, "train", tmp_path / "run/arrays", *settings, "--out", tmp_path / "other", "--json"]
    assert json.loads(subprocess.check_output(words))["weights_sha256"] == run.summary["weights_sha256"]

    run.model("east").save(tmp_path / "east.safetensors")
    images, labels = draw(["bars", "ramp", "stripes"], 20, seed=9)
    answers = fedken.load(tmp_path / "east.safetensors").predict(images)
    assert list(answers) == list(run.model("east").predict(list(images)))
    assert (answers.label[:40] == labels[:40]).all()
    assert answers.unknown[40:].mean() > 0.8 and answers.unknown[:40].mean() < 0.3

    np.save(tmp_path / "more.npy", images[40:])
    words = [COMMAND, "evaluate", run.path, f"--unknown=more={tmp_path}/more.npy", "--detector=posterior", "--json"]
    scored = fedken.evaluate(run, unknown={"more": images[40:]}, detectors=["posterior"])["unknown"]
    assert scored == json.loads(subprocess.check_output(words))["unknown"] and "more" in scored["posterior"]


def test_compare_inspect_join_and_recalibrate(tmp_path, sites, quick, draw):
    table = fedken.compare(sites, tmp_path / "table", vary={"algorithm.name": ["local", "fedper"]}, seeds=2, set=quick)
    assert [(row["name"], len(row["runs"])) for row in table["rows"]] == [("local", 2), ("fedper", 2)]
    assert len(fedken.inspect(sites["east"], set={"partition": {"clients": 4, "kind": "iid"}})["clients"]) == 4

    run = fedken.train(sites, tmp_path / "run", set=quick)
    model, summary = run.join("west", draw(["bars", "stripes"], 30, seed=5))
    assert model.classes == ["bars", "stripes"] and summary["accuracy"] > 0.9 and model.threshold == "approximate"
    assert model.recalibrated(draw(["bars", "stripes"], 10, seed=6)).threshold == "exact"


def test_faults_are_ordinary_exceptions_and_lose_nothing(tmp_path, sites, quick):
    with pytest.raises(ValueError, match="nearest is `training.rounds`"):
        fedken.train(sites, tmp_path / "run", set={"training.round": 1})
    with pytest.raises(fedken.InputError, match="210 samples for 3 labels"):
        fedken.train({"east": (sites["east"][0], [1, 2, 3])}, tmp_path / "run")
    with pytest.raises(fedken.InputError, match="another name"):
        fedken.train({"../east": sites["east"]}, tmp_path / "run")
    with pytest.raises(fedken.InputError, match="numpy.save"):
        fedken.train(sites, tmp_path / "run", set={"unknown.sets.noise": sites["east"][0]})
    with pytest.raises(fedken.InputError, match="how many"):
        fedken.compare(sites, tmp_path / "table", seeds=[0, 1])
    first = fedken.train(sites, tmp_path / "run", set=quick)
    with pytest.raises(fedken.InputError, match="differs from that kept in .*north.npz"):
        fedken.train(sites | {"north": sites["south"]}, tmp_path / "run", set=quick, resume=True)
    assert fedken.train(sites, tmp_path / "run", set=quick, resume=True).summary == first.summary
    with pytest.raises(fedken.InputError, match="not that of images"):
        first.model("east").predict(np.zeros((4, 5)))


def test_an_extended_run_still_finds_its_arrays_and_its_model_pickles(tmp_path, sites, quick):
    fedken.train(sites, tmp_path, set=quick | {"training.rounds": 1})
    model = fedken.train(sites, tmp_path, set=quick | {"training.rounds": 2}, resume=True).model("east", detector="vim")
    images = sites["north"][0][:5]
    assert list(pickle.loads(pickle.dumps(model)).predict(images)) == list(model.predict(images))


def test_one_row_of_a_comparison_is_run_and_dumped(tmp_path, sites, quick):
    vary = {"algorithm.name": ["local", "fedavg"]}
    (row,) = fedken.compare(sites, tmp_path, vary=vary, set=quick, columns="accuracy", only="fedavg")["rows"]
    assert (row["name"], list(row["cells"])) == ("fedavg", ["accuracy"])
    fedken.Run(tmp_path / row["runs"][0]).dump(tmp_path / "dump")
    assert np.load(tmp_path / "dump/split.npz")["clients"].tolist() == list(sites)


def test_the_columns_of_frames_are_matched_by_name(tmp_path):
    x, y = load_breast_cancer(return_X_y=True, as_frame=True)
    x = x.iloc[:, :4].assign(large=x["mean area"] > 600)
    east, west = (
        (x[:300], y[:300]),
        {"x_train": x[300:500], "y_train": y[300:500], "x_test": x[500:], "y_test": y[500:]},
    )
    run = fedken.train({"east": east, "west": west}, tmp_path / "same")
    turned = fedken.train({"east": (east[0].iloc[:, ::-1], east[1]), "west": west}, tmp_path / "turned")
    assert run.summary["weights_sha256"] == turned.summary["weights_sha256"]
    assert run.summary["clients"][1]["test"] == 69
    assert (run.model("west").predict(x[500:]).label == y[500:].astype(str)).mean() > 0.8


def test_other_threads_run_meanwhile_and_ctrl_c_stops_it(tmp_path, sites, quick, capsys):
    def interrupt_once_it_trains():
        log = tmp_path / "run/rounds.jsonl"
        while not log.exists() or len(log.read_text().splitlines()) < 40:
            time.sleep(0.05)
        time.sleep(0.5)
        os.kill(os.getpid(), signal.SIGINT)

    # A job in the background inherits that the signal is ignored.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    threading.Thread(target=interrupt_once_it_trains, daemon=True).start()
    with pytest.raises(KeyboardInterrupt):
        fedken.train(sites, tmp_path / "run", set=quick | {"training.rounds": 1_000_000}, progress=True)
    assert re.search(r"training \d+/1000000", capsys.readouterr().err)


def test_a_real_table_is_within_three_points_of_pooled_logistic_regression(tmp_path):
    frame = load_breast_cancer(as_frame=True).frame.rename(columns={"target": "label"})
    frame["split"] = np.where(np.random.default_rng(0).random(len(frame)) < 0.3, "test", "train")
    frame.to_parquet(tmp_path / "table.parquet")
    run = fedken.train(
        tmp_path / "table.parquet", tmp_path / "run", set={"partition.clients": 4, "partition.kind": "iid"}
    )
    train, test = (frame[frame["split"] == part].drop(columns="split") for part in ("train", "test"))
    pooled = make_pipeline(StandardScaler(), LogisticRegression()).fit(train.drop(columns="label"), train["label"])
    assert run.summary["pooled_accuracy"] >= pooled.score(test.drop(columns="label"), test["label"]) - 0.03

    answers = run.model("0").predict(pd.DataFrame(test[test.columns[::-1]]))
    assert (answers.label.astype(int) == test["label"]).mean() > 0.9 and answers[1].input == "[1]"


def test_detectors_and_calibration_stand_alone():
    random = np.random.default_rng(0)
    centers, labels = 3 * random.normal(size=(4, 12)), np.arange(600) % 3
    train, known, fresh = (centers[labels] + random.normal(size=(600, 12)) for _ in range(3))
    strange = centers[3] + random.normal(size=(200, 12))

    detector = fedken.Detector(train, np.array(["a", "b", "c"])[labels])
    scores = detector.scores(np.vstack([fresh, strange]))
    p_values = fedken.Calibration(detector.scores(known)).p_values(scores)
    assert roc_auc_score(np.arange(800) >= 600, scores) > 0.99 and 0.02 < (p_values[:600] <= 0.05).mean() < 0.09
    assert fedken.Calibration([1, 2, 2, 3]).p_values([0, 2, 9]).tolist() == [1.0, 0.8, 0.2]

    # With under eight samples of a class, none is held out.
    neighbors = NearestNeighbors(n_neighbors=2, metric="cosine").fit(train[:21]).kneighbors(strange)[0][:, 1]
    assert np.allclose(fedken.Detector(train[:21], labels[:21], "knn", k=2).scores(strange), neighbors, atol=1e-5)
    weight, bias = random.normal(size=(3, 12)), random.normal(size=3)
    energy = -np.logaddexp.reduce(strange @ weight.T + bias, axis=1)
    assert np.allclose(fedken.Detector(train, labels, "energy", head=(weight, bias)).scores(strange), energy, atol=1e-4)
    with pytest.raises(fedken.InputError, match="reads logits"):
        fedken.Detector(train, labels, "energy")


def test_the_program_of_the_first_releases_manual_runs(tmp_path, sites, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {f"{axis}_{site}": values for site, pair in sites.items() for axis, values in zip("xy", pair, strict=True)}
    names |= {"images": sites["south"][0]} | dict.fromkeys(
        ["train_features", "held_out_features", "new_features"], np.eye(30)
    )
    names["train_labels"] = np.arange(30) % 3
    exec(Path(__file__).with_name("first_release.txt").read_text(), names)
    assert names["run"].summary["accuracy"] > 0.9 and len(names["p_values"]) == 30
