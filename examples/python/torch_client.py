"""A network and a loss of your own, in PyTorch, with each site keeping its own batch norm.

python examples/python/torch_client.py
"""

import numpy as np
from sklearn.datasets import load_digits
from torch import Tensor, nn

import fedken
from fedken import methods


@methods.register("small-net")
class SmallNet(methods.TorchClient):
    """One convolution, with smoothed labels and a pull towards the shared weights."""

    pull: float = 0.01

    def network(self, shape: tuple[int, ...]) -> nn.Module:
        convolution = [nn.Conv2d(shape[0], 16, 3), nn.BatchNorm2d(16), nn.ReLU()]
        return nn.Sequential(*convolution, nn.Flatten(), nn.LazyLinear(64), nn.ReLU())

    def loss(self, batch: methods.Batch) -> Tensor:
        drift = sum((own - batch.start[name]).square().sum() for name, own in batch.network.named_parameters())
        return nn.functional.cross_entropy(batch.logits, batch.labels, label_smoothing=0.1) + self.pull / 2 * drift


if __name__ == "__main__":
    digits = load_digits()
    images = (15 * digits.images[..., None]).astype(np.uint8)
    settings = {"model.name": "small-net", "algorithm.name": "fedbn", "training.rounds": 8}
    run = fedken.train((images, digits.target), set=settings | {"partition.clients": 4, "data.image_size": 8})
    print(f"accuracy {run.summary['accuracy']:.3f}, and alone {run.summary['alone']['accuracy']:.3f}")
