"""A detector of your own, with statistics that all sites sum: the distance to the nearest of a site's class means.

python examples/python/detector.py
"""

from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import fedken
from fedken import methods


@methods.register("nearest-mean")
class NearestMean(methods.Detector):
    """The distance to the nearest mean of the site's own classes, as all sites see them."""

    power: float = 2.0

    def sums(self, training: methods.Training) -> dict[str, Any]:
        """Each class's count and its sum of features."""
        members = np.eye(len(training.classes))[training.labels]
        return {"counts": members.sum(axis=0), "features": members.T @ training.features}

    def fit(self, training: methods.Training, totals: dict[str, Any]) -> dict[str, Any]:
        own = np.unique(training.labels)
        return {"means": totals["features"][own] / totals["counts"][0, own, None]}

    def score(self, samples: methods.Samples, state: dict[str, Any]) -> Any:
        return np.linalg.norm(samples.features[:, None] - state["means"], self.power, axis=2).min(axis=1)


if __name__ == "__main__":
    settings = {"partition.clients": 4, "algorithm.name": "fedavg", "training.rounds": 10, "privacy.secure_sum": True}
    settings |= {"unknown.holdout_classes": 9, "unknown.detector": "nearest-mean", "evaluation.detectors": "energy"}
    run = fedken.train(load_digits(return_X_y=True), set=settings)
    for name, sets in run.summary["unknown"].items():
        print(f"{name}: AUROC {sets['holdout']['auroc']:.3f}")
