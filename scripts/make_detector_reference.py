#!/usr/bin/env python3
"""Computes, with SciPy and scikit-learn, the scores that the detectors on features are compared with.

Two clients hold five classes. The first is scored; each has one class that is too small to share.

    scripts/make_detector_reference.py > crates/fedken/src/unknown/detector/reference.json
"""

import json
from typing import Any

import numpy as np
from scipy.spatial.distance import cdist
from scipy.special import logsumexp, softmax
from scipy.stats import norm
from sklearn.neighbors import NearestNeighbors

COUNTS = [{"a": 12, "b": 14, "rare": 3}, {"b": 15, "c": 11, "tiny": 2}]
WIDTH, FEWEST = 4, 10
Classes = dict[str, np.ndarray]


def covariance(centered: np.ndarray) -> np.ndarray:
    plain = np.cov(centered.T, bias=True)
    shrinkage, variances = WIDTH / (WIDTH + 4 * len(centered)), np.diag(plain)
    return (1 - shrinkage) * plain + np.diag(shrinkage * variances + 1e-3 * variances.mean())


def distances(points: np.ndarray, means: list[np.ndarray], classes: Classes) -> np.ndarray:
    centered = np.concatenate([rows - rows.mean(0) for rows in classes.values()])
    return cdist(points, means, "mahalanobis", VI=np.linalg.inv(covariance(centered))) ** 2


def odds_against_own(logits: np.ndarray) -> np.ndarray:
    best = softmax(logits, 1)[:, :3].max(1)
    return np.log((1 - best) / best)


def prototypes(points: np.ndarray) -> list[np.ndarray]:
    """Halved along the first principal component, for as long as each side keeps three points."""
    if len(points) < 6:
        return [points.mean(0)]
    places = np.linalg.svd(points - points.mean(0))[0][:, 0]
    sides = np.split(points[places.argsort()], [np.clip((places < 0).sum(), 3, len(points) - 3)])
    return [mean for side in sides for mean in prototypes(side)]


def scores(clients: list[Classes], heads: list[np.ndarray], probe: np.ndarray) -> dict[str, np.ndarray]:
    own, other = clients
    shared = {
        "a": own["a"],
        "b": np.concatenate([own["b"], other["b"]]),
        "rare": own["rare"],
        "c": other["c"],
        "tiny": other["tiny"],
    }
    means = [rows.mean(0) for rows in shared.values()]
    everything, training = np.concatenate(list(shared.values())), np.concatenate(list(own.values()))
    neighbors = NearestNeighbors(n_neighbors=5, metric="cosine").fit(training)
    centers = np.array(prototypes(training / np.linalg.norm(training, axis=1, keepdims=True)))
    weight, bias = heads[0][:-1], heads[0][-1]

    def parts(points: np.ndarray) -> np.ndarray:
        own_distances = distances(points, [rows.mean(0) for rows in own.values()], own).min(1)
        posterior = odds_against_own(-distances(points, means, shared) / 2)
        return np.stack([posterior, np.log1p(own_distances), np.sqrt(cdist(points, centers, "cosine").min(1))])

    origin = -np.linalg.pinv(weight.T) @ bias
    outside = np.linalg.svd(training - origin)[2][WIDTH // 2 :].T
    residual = [np.linalg.norm((points - origin) @ outside, axis=1) for points in (training, probe)]
    scale = abs((training @ weight + bias).max(1).sum()) / residual[0].sum()
    head = np.column_stack(
        [heads[0][:, 0], (14 * heads[0][:, 1] + 15 * heads[1][:, 0]) / 29, heads[0][:, 2], heads[1][:, 1:]]
    )
    nearest, reference = distances(probe, means, shared)[:, :3].min(1), parts(training)
    return {
        "max-logit": -(probe @ weight + bias).max(1),
        "knn": neighbors.kneighbors(probe)[0][:, 4],
        "vim": scale * residual[1] - logsumexp(probe @ weight + bias, 1),
        "mahalanobis": nearest,
        "relative-mahalanobis": nearest - distances(probe, [everything.mean(0)], {"all": everything})[:, 0],
        "posterior": parts(probe)[0],
        "global-head": odds_against_own(probe @ head[:-1] + head[-1]),
        "fused": -norm.logsf(parts(probe).T, reference.mean(1), reference.std(1)) @ [3, 2, 1],
        "vote": (softmax(np.log([12, 14, 3]) - distances(probe, means, shared)[:, :3] / 2, 1)).ravel(),
    }


def main() -> None:
    rng = np.random.default_rng(0)
    mixing = np.eye(WIDTH) + rng.normal(0, 0.4, (WIDTH, WIDTH))
    centers = {name: rng.normal(1, 1, WIDTH) for name in ("a", "b", "c", "rare", "tiny")}
    clients = [
        {name: (centers[name] + rng.normal(size=(count, WIDTH)) @ mixing).round(2) for name, count in counts.items()}
        for counts in COUNTS
    ]
    heads = [rng.normal(size=(WIDTH + 1, 3)).round(2) for _ in clients]
    probe = np.stack([centers["a"], centers["c"], centers["rare"], rng.normal(0, 3, WIDTH)]).round(2)
    result: dict[str, Any] = {
        "clients": [{name: rows.ravel().tolist() for name, rows in client.items()} for client in clients],
        "heads": [head.ravel().tolist() for head in heads],
        "probe": probe.ravel().tolist(),
        "scores": {name: values.round(6).tolist() for name, values in scores(clients, heads, probe).items()},
    }
    print(json.dumps(result))


if __name__ == "__main__":
    main()
