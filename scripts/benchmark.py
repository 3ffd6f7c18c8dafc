#!/usr/bin/env python3
"""Measures fedken's speed on this machine, and prints the tables of docs/performance.md. Run it on an idle machine.

scripts/benchmark.py steps    against PyTorch, and each kernel against the processor's peak
scripts/benchmark.py runs     threads, FOSTER and 10,000 clients; needs `fedken fetch cifar10`
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

Results = dict[str, Any]


def table(*rows: list[str]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def steps(program: str, repeats: int) -> None:
    """The two take turns, and each one's best counts, since noise only ever slows."""
    import torch
    import torch_baseline

    ratios, kernels, peaks = [], [], []
    for name in torch_baseline.NETWORKS:
        ours, theirs = [], []
        for _ in range(repeats):
            ours.append(json.loads(subprocess.check_output([program, "bench", name, "--json"])))
            theirs.append(
                torch_baseline.images_per_second(
                    name, *(ours[0][key] for key in ("batch_size", "image_size", "parameters"))
                )
            )
        best, peak = max(speed["images_per_second"] for speed in ours), max(speed["peak_gflops"] for speed in ours)
        ratios.append(
            [
                f"`{name}`",
                str(ours[0]["batch_size"]),
                f"{best:,.1f}",
                f"{max(theirs):,.1f}",
                f"**{best / max(theirs):.2f}**",
            ]
        )
        for tries in zip(*(speed["kernels"] for speed in ours), strict=True):
            shares = [f"{max(one['gflops'][which] for one in tries) / peak:.0%}" for which in range(3)]
            kernels.append([f"`{name}`", tries[0]["layer"], str(tries[0]["count"]), *shares])
        peaks.append(peak)
    print(f"Images a second on one thread, with {ours[0]['instruction_set']} and PyTorch {torch.__version__}:\n")
    table(["model", "batch", "fedken", "PyTorch", "ratio"], *ratios)
    print(f"Each kernel's share of the measured peak of {max(peaks):.0f} GFLOP/s:\n")
    table(["model", "layer", "count", "forward", "input gradient", "weight gradient"], *kernels)


def train(program: str, threads: int, settings: Results) -> Results:
    """The run's cost, with its peak memory in MiB."""
    changes = [f"--set={key}={value}" for key, value in ({"evaluation.alone": "false"} | settings).items()]
    with tempfile.TemporaryDirectory() as out:
        words = [program, "train", "dataset:cifar10", *changes, f"--threads={threads}", f"--out={out}/run"]
        process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, status, usage = os.wait4(process.pid, 0)
        if status != 0:
            sys.exit(f"this failed: {' '.join(words)}")
        cost = json.loads(Path(out, "run/summary.json").read_text())["cost"]
    return cost | {"memory": usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))}


def runs(program: str, repeats: int) -> None:
    def pair(first: tuple[int, Results], second: tuple[int, Results]) -> list[float]:
        tries = [[train(program, *case)["wall_seconds"] for case in (first, second)] for _ in range(repeats)]
        return [min(seconds) for seconds in zip(*tries, strict=True)]

    plain = {"algorithm.name": "fedper", "unknown.detector": "msp", "partition.clients": 100}
    ten = plain | {"partition.classes_per_client": 3, "training.clients_per_round": 10, "training.rounds": 20}
    five = plain | {
        "algorithm.name": "fed-co2",
        "partition.alpha": 0.3,
        "training.clients_per_round": 5,
        "training.rounds": 20,
    }
    one = plain | {"partition.clients": 1, "data.max_train": 8000, "training.rounds": 4}
    rows = []
    for name, settings in [
        ("10 of 100 clients", ten),
        ("`fed-co2`, 5 of 100 of unequal size", five),
        ("one client", one),
    ]:
        single, double = pair((1, settings), (2, settings))
        rows.append([name, f"{single:.1f} s", f"{double:.1f} s", f"**{single / double:.2f}**"])
    table(["a whole run on CIFAR-10", "one thread", "two threads", "ratio"], *rows)

    without, foster = pair((2, ten), (2, ten | {"unknown.regularizer": "foster"}))
    print(f"With FOSTER the first takes {foster:.1f} s against {without:.1f} s: **{foster / without - 1:+.0%}**.\n")

    rows = []
    for clients, size in [(1000, 3), (10_000, 3)]:
        many = {
            "partition.kind": "iid",
            "partition.clients": clients,
            "data.max_train": size,
            "training.clients_per_round": 500,
        }
        cost = train(program, 2, many | {"algorithm.name": "fed-co2", "training.rounds": 20})
        rows.append(
            [
                f"{clients:,}",
                f"{cost['train_wall_seconds'] / 20:.2f} s",
                f"{cost['wall_seconds']:.0f} s",
                f"**{cost['memory']:.0f} MiB**",
            ]
        )
    table(["`fed-co2` clients, 500 a round, 3 images each", "a round", "the run of 20 rounds", "peak memory"], *rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["steps", "runs"])
    parser.add_argument("--program", default=str(Path(__file__).parents[1] / "target/release/fedken"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    {"steps": steps, "runs": runs}[arguments.what](arguments.program, arguments.repeats)
