"""Detectors and rules of aggregation that are written in Python."""

import json
import re
import subprocess
import sys
import traceback
from pathlib import Path

import numpy as np
import pytest
from scipy.special import logsumexp, softmax
from sklearn.metrics import average_precision_score, roc_auc_score

import fedken
from fedken import methods

EXAMPLES = Path(__file__).parents[2] / "examples/python"
PLAIN = {"algorithm.name": "fedavg", "training.rounds": 4, "evaluation.alone": False}


@pytest.fixture(scope="module")
def clouds():
    """Three sites of unequal size, each with three of four classes."""
    random = np.random.default_rng(0)
    centres = 1.5 * random.normal(size=(4, 6))
    labels = {name: (np.arange(240 + 60 * at) % 3 + at) % 4 for at, name in enumerate(["east", "north", "south"])}
    return {name: (centres[y] + random.normal(size=(len(y), 6)), y) for name, y in labels.items()}


@methods.register("own-energy")
class Energy(methods.Detector):
    temperature: float = 1.0

    def score(self, samples, state):
        return -self.temperature * logsumexp(samples.logits / self.temperature, axis=1)


@methods.register("counter")
class Counter(methods.Detector):
    """Its score is the federation's number of training samples of the last class."""

    def sums(self, training):
        """The number of samples of each class."""
        return {"counts": np.bincount(training.labels, minlength=len(training.classes))}

    def score(self, samples, state):
        return np.full(len(samples.logits), state["counts"][0, 3])


@methods.register("own-mean")
class Mean(methods.Aggregation):
    def aggregate(self, uploads):
        weights = [weight for weight, _ in uploads.each]
        return {name: np.average([own[name] for _, own in uploads.each], 0, weights) for name in uploads.current}


@methods.register("heavy-ball")
class HeavyBall(methods.Aggregation):
    needs_each = False
    fails_at = None

    def aggregate(self, uploads):
        if uploads.round == self.fails_at:
            raise ZeroDivisionError("of my own")
        for name, mean in uploads.mean.items():
            uploads.memory[name] = 0.5 * uploads.memory.get(name, 0) + mean - uploads.current[name]
        return {name: uploads.current[name] + uploads.memory[name] for name in uploads.mean}


def dumped(run, folder):
    run.dump(folder)
    return dict(np.load(folder / "clients/0.npz"))


def test_energy_in_python_is_the_built_in_one(clouds, tmp_path):
    run = fedken.train(clouds, set=PLAIN | {"unknown.detector": "own-energy", "evaluation.detectors": "energy"})
    own, built_in = (run.summary["unknown"][name]["external"] for name in ("own-energy", "energy"))
    assert own["auroc"] > 0.6 and own["auroc"] == pytest.approx(built_in["auroc"], abs=1e-4)
    assert "own-energy" in (run.path / "report.html").read_text()
    run.model("east").save(tmp_path / "model.safetensors")
    inputs = clouds["north"][0]
    own, built_in = fedken.load(tmp_path / "model.safetensors"), run.model("east", detector="energy")
    assert np.array_equal(own.predict(inputs).p_value, built_in.predict(inputs).p_value)
    hot = fedken.train(clouds, set=PLAIN | {"unknown.detector": "own-energy", "unknown.own-energy.temperature": 100})
    assert not np.array_equal(hot.model("east").predict(inputs).p_value, own.predict(inputs).p_value)


@pytest.mark.parametrize("masked", [False, True])
def test_a_detectors_sums_are_declared_and_added_over_the_sites(clouds, tmp_path, masked):
    settings = PLAIN | {"unknown.detector": "counter", "privacy.secure_sum": masked}
    assert "the number of samples of each class (for counter)" in json.dumps(
        fedken.inspect(clouds, set=settings)["steps"]
    )
    run = fedken.train(clouds, set=settings)
    scores, split = dumped(run, tmp_path / "dump")["test/scores/counter"], np.load(tmp_path / "dump/split.npz")
    total = ((split["label"] == 3) & (split["parts"][split["part"]] == "train")).sum()
    assert total > 100 and scores == pytest.approx(total, abs=0.01)


def test_fedavgs_rule_in_python_is_the_built_in_one(clouds):
    own, built_in, median = (
        fedken.train(clouds, set=PLAIN | {"server.aggregator": name}).model("east").predict_proba(clouds["east"][0])
        for name in ("own-mean", "mean", "median")
    )
    assert abs(own - built_in).max() < 1e-4 < abs(own - median).max()


def test_only_a_rule_that_reads_the_mean_alone_works_under_secure_sums(clouds):
    with pytest.raises(fedken.InputError, match="own-mean|server.aggregator"):
        fedken.train(clouds, set=PLAIN | {"server.aggregator": "own-mean", "privacy.secure_sum": True})
    plain, masked = (
        fedken.train(clouds, set=PLAIN | {"server.aggregator": "heavy-ball", "privacy.secure_sum": masked})
        for masked in (False, True)
    )
    inputs = clouds["east"][0]
    assert np.allclose(plain.model("east").predict_proba(inputs), masked.model("east").predict_proba(inputs), atol=0.01)


def test_an_exception_keeps_its_traceback_and_the_finished_rounds(clouds, tmp_path, monkeypatch, capsys):
    settings = PLAIN | {"server.aggregator": "heavy-ball", "training.checkpoint_every": 100}
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError, match="of my own") as raised:
        patch.setattr(HeavyBall, "fails_at", 3)
        fedken.train(clouds, tmp_path / "run", set=settings)
    assert traceback.extract_tb(raised.tb)[-1].name == "aggregate"
    resumed = fedken.train(clouds, tmp_path / "run", set=settings, resume=True)
    assert "going on after round 3" in capsys.readouterr().err
    assert resumed.summary["weights_sha256"] == fedken.train(clouds, set=settings).summary["weights_sha256"]


@pytest.mark.parametrize(
    ("score", "error", "words"),
    [
        (lambda samples: samples.absent, AttributeError, "absent"),
        (lambda samples: samples.logits, fedken.InputError, "a number a row"),
        (lambda samples: np.nan * samples.logits[:, 0], fedken.InputError, "not finite"),
    ],
)
def test_a_faulty_detector_is_named_and_can_be_mended_without_training_again(
    clouds, tmp_path, capsys, score, error, words
):
    settings = PLAIN | {"unknown.detector": "draft"}
    methods.register("draft")(type("Draft", (methods.Detector,), {"score": lambda _, samples, state: score(samples)}))
    with pytest.raises(error, match=words):
        fedken.train(clouds, tmp_path / "run", set=settings)
    methods.register("draft")(Energy)
    assert fedken.train(clouds, tmp_path / "run", set=settings, resume=True).summary["detector"] == "draft"
    assert "going on after round 4" in capsys.readouterr().err


def test_nothing_built_in_can_be_replaced():
    clashing = type("Clashing", (Mean,), {"__annotations__": {"clip": float}, "clip": 1.0})
    cases = [("energy", Energy, "built in"), ("median", Mean, "built in"), ("other", clashing, "server.clip")]
    for name, method, words in [
        *cases,
        ("A b", Mean, "lowercase"),
        ("x", dict, "subclass"),
        ("x", methods.Detector, "`score`"),
    ]:
        with pytest.raises(fedken.InputError, match=words):
            methods.register(name)(method)


def test_a_dump_holds_what_the_detectors_read(clouds, tmp_path):
    settings = {
        "algorithm.name": "blend",
        "training.rounds": 4,
        "evaluation.detectors": "msp",
        "evaluation.alone": False,
    }
    run = fedken.train(clouds, set=settings)
    arrays, measures = dumped(run, tmp_path / "dump"), run.summary["clients"][0]["unknown"]["fused"]["external"]
    known, unknown = (
        -softmax(arrays[f"{part}/detector_logits"], axis=1).max(axis=1) for part in ("test", "unknown/external")
    )
    assert roc_auc_score(np.repeat([0, 1], [len(known), len(unknown)]), [*known, *unknown]) == pytest.approx(
        roc_auc_score(
            np.repeat([0, 1], [len(known), len(unknown)]),
            [*arrays["test/scores/msp"], *arrays["unknown/external/scores/msp"]],
        ),
        abs=1e-3,
    )
    scores, is_unknown = (
        np.concatenate([arrays[f"{part}/scores/fused"] for part in ("test", "unknown/external")]),
        np.repeat([0, 1], [len(known), len(unknown)]),
    )
    assert measures["plain_aupr_out"] == pytest.approx(average_precision_score(is_unknown, scores), abs=1e-4)
    assert measures["plain_aupr_in"] == pytest.approx(average_precision_score(1 - is_unknown, -scores), abs=1e-4)


@pytest.mark.parametrize(
    ("name", "figure"),
    [
        ("detector", r"nearest-mean: AUROC ([\d.]+)"),
        ("aggregation", r"agreed +1 +([\d.]+)"),
        ("torch_client", r"accuracy ([\d.]+)"),
    ],
)
def test_an_example_runs_and_learns(name, figure):
    printed = subprocess.check_output([sys.executable, EXAMPLES / f"{name}.py"], text=True)
    assert float(re.search(figure, printed)[1]) > 0.7
