"""A rule of aggregation of your own, compared with the mean: a value moves only where enough sites agree on its sign.

python examples/python/aggregation.py
"""

from typing import Any

import numpy as np
from sklearn.datasets import load_digits

import fedken
from fedken import methods


@methods.register("agreed")
class Agreed(methods.Aggregation):
    """The mean, where the sites' changes agree in sign."""

    agreement: float = 0.5

    def aggregate(self, uploads: methods.Uploads) -> dict[str, Any]:
        following = {}
        for name, current in uploads.current.items():
            votes = np.mean([np.sign(tensors[name] - current) for _, tensors in uploads.each], axis=0)
            following[name] = np.where(abs(votes) >= self.agreement, uploads.mean[name], current)
        return following


if __name__ == "__main__":
    settings = {"partition.clients": 4, "algorithm.name": "fedavg", "training.rounds": 10}
    digits = load_digits(return_X_y=True)
    table = fedken.compare(digits, vary={"server.aggregator": ["mean", "agreed"]}, seeds=2, set=settings)
    print(table.to_frame()[["row", "repeat", "accuracy"]])
