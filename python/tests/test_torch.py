"""Clients that train a network of PyTorch, and the detectors that pytorch-ood has too."""

import pickle
import subprocess
import sys

import numpy as np
import pytest
import torch
from pytorch_ood.detector import ASH, GEN, ReAct
from safetensors.numpy import load_file
from torch import nn

import fedken
from fedken import methods


@methods.register("tiny")
class Tiny(methods.TorchClient):
    width: int = 8
    steps = None

    def network(self, shape):
        layers = [nn.Conv2d(shape[0], self.width, 3), nn.BatchNorm2d(self.width), nn.ReLU(), nn.Dropout(0.1)]
        return nn.Sequential(*layers, nn.Flatten(), nn.LazyLinear(2 * self.width), nn.ReLU())

    def loss(self, batch):
        if self.steps is not None:
            self.steps(batch)
        return super().loss(batch)


@pytest.fixture
def settings(quick):
    return quick | {"model.name": "tiny"}


def test_it_learns_repeats_itself_and_is_stored_with_its_keys(sites, settings, draw, tmp_path):
    state = torch.get_rng_state()
    run, again = (fedken.train(sites, set=settings | {"model.width": 5}, threads=threads) for threads in (1, 2))
    assert run.summary["accuracy"] > 0.95 and run.summary["weights_sha256"] == again.summary["weights_sha256"]
    assert torch.equal(state, torch.get_rng_state())
    images, model = draw(["bars", "ramp"], 5, 9)[0], run.model("east")
    assert model.features(images).shape == (10, 10)
    assert np.array_equal(pickle.loads(pickle.dumps(model)).logits(images), model.logits(images))
    with pytest.raises(fedken.InputError, match="PyTorch"):
        model.save(tmp_path / "model.onnx")
    model.save(tmp_path / "model.safetensors")
    elsewhere = subprocess.run(
        [sys.executable, "-m", "fedken", "inspect", tmp_path / "model.safetensors"], capture_output=True, text=True
    )
    assert elsewhere.returncode == 2 and "needs the network `tiny`" in elsewhere.stderr


def test_a_round_is_the_weighted_mean_of_steps_on_the_users_own_loss(tmp_path):
    random, rate = np.random.default_rng(0), 0.3
    data = {name: (random.normal(size=(count, 3)), np.arange(count) % 2) for name, count in (("a", 50), ("b", 100))}
    settings = {"model.name": "plain-mlp", "evaluation.alone": False}
    training = {
        "rounds": 1,
        "local_epochs": 1,
        "batch_size": 100,
        "learning_rate": rate,
        "momentum": 0,
        "weight_decay": 0,
    }
    changes = []

    @methods.register("plain-mlp")
    class Recorded(methods.TorchClient):
        def network(self, shape):
            return nn.Sequential(nn.Linear(shape[0], 5), nn.Tanh())

        def loss(self, batch):
            loss = batch.logits.square().mean() - batch.logits[range(len(batch.labels)), batch.labels].mean()
            (gradient,) = torch.autograd.grad(loss, batch.network[0].weight, retain_graph=True)
            changes.append((len(batch.labels), (batch.start["0.weight"] - rate * gradient).numpy().ravel()))
            return loss

    shared = load_file(fedken.train(data, set=settings | {"training": training}).path / "shared.safetensors")
    (weight,) = [tensor for name, tensor in shared.items() if name.endswith("body.0.0.weight")]
    assert len(changes) == 2
    assert np.allclose(
        weight.ravel(), np.average([own for _, own in changes], 0, [count for count, _ in changes]), atol=1e-6
    )


@pytest.mark.parametrize(
    "changes",
    [{"algorithm.name": name} for name in ("fedbn", "fedrep", "fedbabu", "blend", "duet", "fedadam")]
    + [{"privacy.secure_sum": True}],
    ids=str,
)
def test_it_goes_with_the_algorithms_that_leave_the_loss_alone(sites, settings, changes):
    assert fedken.train(sites, set=settings | changes | {"training.rounds": 5}).summary["accuracy"] > 0.8


@pytest.mark.parametrize(
    "changes", [{"algorithm.name": "fedprox"}, {"unknown.regularizer": "foster"}, {"unknown.detector": "odin"}]
)
def test_what_needs_its_gradients_is_refused(sites, settings, changes):
    with pytest.raises(fedken.InputError, match="`tiny`"):
        fedken.train(sites, set=settings | changes)


def test_an_exception_in_the_loss_loses_no_finished_round(sites, settings, tmp_path, monkeypatch, capsys):
    def fail_in_the_third_round(batch):
        if len((tmp_path / "run/rounds.jsonl").read_text().splitlines()) == 2:
            raise KeyError("of my own")

    with monkeypatch.context() as patch, pytest.raises(KeyError, match="of my own"):
        patch.setattr(Tiny, "steps", staticmethod(fail_in_the_third_round))
        fedken.train(sites, tmp_path / "run", set=settings)
    resumed = fedken.train(sites, tmp_path / "run", set=settings, resume=True)
    assert "going on after round 2" in capsys.readouterr().err
    assert resumed.summary["weights_sha256"] == fedken.train(sites, set=settings).summary["weights_sha256"]


def test_a_network_of_the_wrong_form_is_named(sites, settings):
    methods.register("unflattened")(type("Unflattened", (Tiny,), {"network": lambda _, shape: nn.Conv2d(3, 4, 3)}))
    with pytest.raises(fedken.InputError, match=r"Unflattened gave the shape \(2, 4, 6, 6\)"):
        fedken.train(sites, set=settings | {"model.name": "unflattened"})


def test_react_ash_and_gen_agree_with_pytorch_ood(sites, quick, tmp_path):
    run = fedken.train(sites, set=quick | {"algorithm.name": "fedavg", "evaluation.detectors": ["react", "ash", "gen"]})
    run.dump(tmp_path)
    arrays = {
        name: torch.from_numpy(values)
        for name, values in np.load(tmp_path / "clients/0.npz").items()
        if values.dtype.kind in "fi"
    }

    def head(features):
        return nn.functional.linear(features.flatten(1), arrays["head/weight"], arrays["head/bias"])

    training, features = arrays["train/features"], arrays["unknown/external/features"]
    logits = head(features).double()
    expected = {
        "react": ReAct(None, head)
        .fit_feature_maps(training, torch.zeros(len(training)))
        .predict_feature_maps(features),
        "ash": ASH(None, head).predict_feature_maps(features[..., None, None].clone()),
        # Theirs is the mean over the classes, and the paper's the sum.
        "gen": GEN.score(logits) * logits.shape[1],
    }
    # They cut probabilities off at 1e-7.
    is_uncut = logits.softmax(1).min(1).values > 1e-7
    assert is_uncut.sum() > 20
    for name, scores in expected.items():
        assert np.allclose(
            arrays[f"unknown/external/scores/{name}"][is_uncut], scores[is_uncut], rtol=1e-3, atol=1e-4
        ), name
