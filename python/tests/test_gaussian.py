"""`gaussian` against the same model written out in NumPy."""

import numpy as np
import pytest

import fedken

SETTINGS = {"algorithm.name": "gaussian", "data.test": 0, "data.calibration": 0, "evaluation.alone": False}


def rows(seed, count, classes):
    random = np.random.default_rng(seed)
    labels = random.choice(classes, count)
    mixing = np.random.default_rng(0).normal(size=(6, 6))
    return ((random.normal(size=(count, 6)) + np.eye(6)[labels] + seed / 4) @ mixing + 50).astype("f4"), labels


SITES = {"east": rows(1, 90, [0, 1, 2]), "north": rows(2, 40, [1, 3]), "south": rows(3, 200, [0, 1, 2, 3])}
X, Y = (np.concatenate(parts) for parts in zip(*SITES.values(), strict=True))
PROBE = rows(2, 50, [0, 1, 2, 3])[0]


def distances(points, weights, shrinkage):
    """Squared, from each point to each class."""
    x, points = ((values.astype("f8") - X.mean(0, "f8")) / X.std(0, "f8") for values in (X, points))
    means = np.stack([np.average(x[c == Y], axis=0, weights=weights[c == Y]) for c in range(4)])
    covariance = np.cov((x - means[Y]).T, aweights=weights, bias=True)
    covariance += shrinkage * np.trace(covariance) / 6 * np.eye(6)
    away = points[:, None] - means
    return np.einsum("pci,ij,pcj->pc", away, np.linalg.inv(covariance), away)


def check(answers, squared, labels):
    classes, counts = np.unique(labels, return_counts=True)
    odds = np.exp(-squared[:, classes] / 2) * counts
    assert list(answers.label) == [str(label) for label in classes[odds.argmax(1)]]
    assert np.allclose(answers.confidence, odds.max(1) / odds.sum(1), atol=1e-4)


def test_the_global_model_is_linear_discriminant_analysis_on_all_rows(tmp_path):
    model = fedken.train(SITES, tmp_path / "run", set=SETTINGS).global_model()
    check(model.predict(PROBE), distances(PROBE, np.ones(len(Y)), 6 / len(Y)), Y)


@pytest.mark.parametrize("weight", [1, 4])
def test_a_sites_model_and_scores_count_its_own_rows_more(tmp_path, weight):
    own = {"algorithm.own_weight": weight, "algorithm.shrinkage": 0.3, "storage.listed_clients": 2}
    run = fedken.train(SITES, tmp_path / "run", set=SETTINGS | own | {"privacy.min_count": 1})
    assert run.clients == list(SITES)
    weights = np.concatenate([np.full(len(y), weight if site == "north" else 1) for site, (_, y) in SITES.items()])
    check(run.model("north").predict(PROBE), distances(PROBE, weights, 0.3), SITES["north"][1])

    def scores(points):
        squared = distances(points, weights, 0.3)
        return 3 * squared[:, [1, 3]].min(1) - 2 * squared.min(1)

    fresh = rows(2, 99, [1, 3])
    p_values = (1 + (scores(fresh[0]) >= scores(PROBE)[:, None]).sum(1)) / 100
    assert np.allclose(run.model("north").recalibrated(fresh).predict(PROBE).p_value, p_values)


def test_an_update_takes_arrays_of_a_new_site(tmp_path, sites):
    settings = {"algorithm.name": "gaussian", "data.image_size": 8}
    first = fedken.train({site: sites[site] for site in ("east", "north")}, tmp_path / "first", set=settings)
    second = first.update({"south": sites["south"]}, tmp_path / "second")
    assert first.clients == ["east", "north"] and second.clients == ["east", "north", "south"]
    assert second.summary["accuracy"] == fedken.train(sites, tmp_path / "afresh", set=settings).summary["accuracy"]
