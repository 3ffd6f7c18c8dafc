#!/usr/bin/env python3
"""Prints the table of "Why the paper has MSP above Energy" in docs/results.md. It needs PyTorch and scikit-learn.

One small network is trained without a regularizer, and then scored in four ways.
"""

import argparse
import os
import tempfile
from itertools import pairwise, product
from pathlib import Path

import numpy as np
import torch
from safetensors.torch import load_file
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.nn.functional import batch_norm, linear

import fedken
from fedken import methods

DATA = Path(os.environ.get("FEDKEN_DATA", Path.home() / ".cache/fedken-data"))
SETS, TEST_BATCH = ("textures", "places", "cifar100"), 128
#: Of CIFAR-10's channels. The authors' code applies them to the unknown sets alone.
MEAN, DEVIATION = torch.tensor([125.3, 123.0, 113.9]) / 255, torch.tensor([63.0, 62.1, 66.7]) / 255


@methods.register("narrow")
class Narrow(methods.TorchClient):
    """Three convolutions, and the ending of a wide ResNet: batch norm, ReLU and the mean over pixels."""

    def network(self, shape: tuple[int, ...]) -> nn.Sequential:
        layers: list[nn.Module] = []
        for inputs, outputs in pairwise([shape[0], 16, 48, 128]):
            layers += [nn.Conv2d(inputs, outputs, 3, 2, 1, bias=False), nn.BatchNorm2d(outputs), nn.ReLU()]
        return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten())


def shared_network(run: fedken.Run) -> nn.Sequential:
    network, stored = Narrow().network((3, 32, 32)), load_file(run.path / "shared.safetensors")
    for name, tensor in network.state_dict().items():
        if tensor.is_floating_point():
            tensor.copy_(stored[f"result/model/body.0.{name}"].view_as(tensor))
    return network.eval()


def features(network: nn.Sequential, pixels: Tensor, by_batch: bool) -> Tensor:
    """`pixels` are from 0 to 1 for a known image. With `by_batch`, the last norm uses each batch's own statistics."""
    norm, found = network[-4], []
    for batch in ((pixels - 0.5) / 0.25).permute(0, 3, 1, 2).split(TEST_BATCH):
        hidden = network[:-4](batch)
        normed = batch_norm(hidden, None, None, norm.weight, norm.bias, True) if by_batch else norm(hidden)
        found.append(network[-3:](normed))
    return torch.cat(found)


def aurocs(known: Tensor, unknown: Tensor) -> list[float]:
    """Of MSP and of Energy, from logits."""
    logits, is_unknown = torch.cat([known, unknown]).double(), np.repeat([0, 1], [len(known), len(unknown)])
    return [roc_auc_score(is_unknown, -score) for score in (logits.softmax(1).amax(1), logits.logsumexp(1))]


@torch.no_grad()
def score(run: fedken.Run, dump: Path) -> None:
    network, images = shared_network(run), torch.tensor(np.load(dump / "split.npz")["images"])
    sets = [torch.tensor(np.load(DATA / f"ood/{name}.npy")) / 255 for name in SETS]
    sites = [np.load(file) for file in (dump / "clients").iterdir()]
    heads = [(torch.tensor(site["head/weight"]), torch.tensor(site["head/bias"])) for site in sites]
    print(f"Accuracy is {100 * run.summary['accuracy']:.1f}.\n")
    print("| unknown images are scaled | the last batch norm uses | MSP | Energy |\n|---|---|---|---|")
    for is_apart, by_batch in product((False, True), repeat=2):
        unknown = [features(network, (one - MEAN) / DEVIATION if is_apart else one, by_batch) for one in sets]
        known = [features(network, images[site["test/index"]] / 255, by_batch) for site in sites]
        msp, energy = 100 * np.mean(
            [
                aurocs(linear(own, *head), linear(other, *head))
                for own, head in zip(known, heads, strict=True)
                for other in unknown
            ],
            axis=0,
        )
        scaling, norm = "differently" if is_apart else "as known ones", "the batch's" if by_batch else "stored"
        print(f"| {scaling} | {norm} statistics | {msp:.1f} | {energy:.1f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("target/experiments/foster-scores"), help="it can be resumed")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    training = {"clients_per_round": 20, "rounds": 60, "local_epochs": 2}
    settings = {"model.name": "narrow", "unknown.regularizer": "none", "training": training, "seed": options.seed}
    run = fedken.train("preset:foster/cifar10", options.out / str(options.seed), set=settings, resume=True)
    with tempfile.TemporaryDirectory() as dump:
        run.dump(dump)
        score(run, Path(dump))


if __name__ == "__main__":
    main()
