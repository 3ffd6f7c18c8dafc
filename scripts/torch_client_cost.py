#!/usr/bin/env python3
"""Times the rounds of a PyTorch client against the same federated averaging written by hand, on one thread each."""

import copy
import time
from collections.abc import Callable

import numpy as np
import torch
from torch import nn

import fedken
from fedken import methods

SITES, SAMPLES, ROUNDS, BATCH, CLASSES, REPEATS = 4, 1024, 3, 64, 10, 3


def block(inputs: int, outputs: int, side: int) -> list[nn.Module]:
    return [nn.Conv2d(inputs, outputs, side), nn.BatchNorm2d(outputs), nn.ReLU(), nn.MaxPool2d(2)]


NETWORKS: dict[str, Callable[[], nn.Module]] = {
    "two convolutions of 16 and 32 channels": lambda: nn.Sequential(
        *block(3, 16, 5), *block(16, 32, 5), nn.Flatten(), nn.Linear(800, 128), nn.ReLU()
    ),
    "three of 32, 64 and 128": lambda: nn.Sequential(
        *block(3, 32, 3), *block(32, 64, 3), *block(64, 128, 3), nn.Flatten(), nn.Linear(512, 128), nn.ReLU()
    ),
}


def by_hand(body: Callable[[], nn.Module], images: np.ndarray, labels: np.ndarray) -> float:
    """The images are floats in memory before the clock starts."""
    inputs, targets = torch.tensor(images).permute(0, 1, 4, 2, 3).contiguous() / 64 - 2, torch.tensor(labels)
    model = nn.Sequential(body(), nn.Linear(128, CLASSES))
    shared, start = copy.deepcopy(model.state_dict()), time.perf_counter()
    for _ in range(ROUNDS):
        states = []
        for site in range(SITES):
            model.load_state_dict(shared)
            optimizer = torch.optim.SGD(model.parameters(), 0.01, 0.9, weight_decay=1e-4)
            for rows in torch.randperm(SAMPLES).split(BATCH):
                optimizer.zero_grad()
                nn.functional.cross_entropy(model(inputs[site, rows]), targets[site, rows]).backward()
                optimizer.step()
            states.append(copy.deepcopy(model.state_dict()))
        shared = {name: sum(state[name] for state in states) / SITES for name in shared}
    return time.perf_counter() - start


def in_fedken(body: Callable[[], nn.Module], images: np.ndarray, labels: np.ndarray) -> float:
    @methods.register("timed")
    class Timed(methods.TorchClient):
        def network(self, shape: tuple[int, ...]) -> nn.Module:
            return body()

    training = {"rounds": ROUNDS, "batch_size": BATCH, "learning_rate": 0.01, "momentum": 0.9, "weight_decay": 1e-4}
    settings = {
        "training": training | {"local_epochs": 1, "augment": []},
        "data": {"validation": 0, "calibration": 0, "test": 0},
        "model.name": "timed",
        "unknown.detector": "msp",
        "evaluation.alone": False,
    }
    sites = {f"site{site}": (images[site], labels[site]) for site in range(SITES)}
    cost = fedken.train(sites, set=settings, threads=1, progress=False).summary["cost"]
    assert cost["train_images"] == SITES * SAMPLES * ROUNDS
    return cost["train_wall_seconds"]


def main() -> None:
    torch.set_num_threads(1)
    random = np.random.default_rng(0)
    images = random.integers(256, size=(SITES, SAMPLES, 32, 32, 3), dtype=np.uint8)
    labels = random.integers(CLASSES, size=(SITES, SAMPLES))
    print("| network | by hand | in fedken | difference |\n|---|---|---|---|")
    for name, body in NETWORKS.items():
        # The two take turns, and each one's best counts, since noise only ever slows.
        hand, own = np.min([[way(body, images, labels) for way in (by_hand, in_fedken)] for _ in range(REPEATS)], 0)
        print(f"| {name} | {hand:.2f} s | {own:.2f} s | {own / hand - 1:+.0%} |", flush=True)


if __name__ == "__main__":
    main()
