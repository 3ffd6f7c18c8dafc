#!/usr/bin/env python3
"""Measures fedken's speed on this machine, and prints the tables of docs/performance.md. Run it on an idle machine.

scripts/benchmark.py steps    against PyTorch; with --device, both on an NVIDIA GPU
scripts/benchmark.py runs     threads and FOSTER; needs `fedken fetch cifar10`
scripts/benchmark.py clients  10,000 clients with a network each, in both forms; needs that too, and 17 GB of disk
scripts/benchmark.py sites    a million sites of ten rows, with gaussian; needs NumPy
scripts/benchmark.py tables   the defaults on a million rows, and on a --table of yours with folds; needs NumPy
scripts/benchmark.py masks    one site's cost in a secure sum of 100 sites and a million values
scripts/benchmark.py reading  a CSV file and a folder of photos, and ten times as much; needs Pillow
scripts/benchmark.py encoders DINOv2-small against PyTorch and onnxruntime; needs those, transformers and onnx
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from random import Random
from typing import Any

Results = dict[str, Any]


def table(*rows: list[str]) -> None:
    for row in [rows[0], ["---"] * len(rows[0]), *rows[1:]]:
        print(f"| {' | '.join(row)} |")
    print(flush=True)


def steps(program: str, repeats: int, device: str) -> None:
    """The two take turns, and each one's best counts, since noise only ever slows."""
    import torch
    import torch_baseline

    ratios = []
    for name in torch_baseline.NETWORKS:
        ours, theirs = [], []
        for _ in range(repeats):
            ours.append(json.loads(subprocess.check_output([program, "bench", name, f"--device={device}", "--json"])))
            batch, side, parameters = (ours[0][key] for key in ("batch_size", "image_size", "parameters"))
            theirs.append(torch_baseline.images_per_second(name, batch, side, parameters, device != "cpu"))
        best = max(speed["images_per_second"] for speed in ours)
        ratios.append(
            [
                f"`{name}`",
                str(ours[0]["batch_size"]),
                f"{best:,.1f}",
                f"{max(theirs):,.1f}",
                f"**{best / max(theirs):.2f}**",
            ]
        )
    unit = ours[0]["instruction_set"] if device == "cpu" else device
    print(f"Images a second on one thread, with {unit} and PyTorch {torch.__version__}:\n")
    table(["model", "batch", "fedken", "PyTorch", "ratio"], *ratios)


def mebibytes(usage: resource.struct_rusage) -> float:
    return usage.ru_maxrss / (1 << (20 if sys.platform == "darwin" else 10))


def usage_of(words: list[str]) -> resource.struct_rusage:
    process = subprocess.Popen(words, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0:
        sys.exit(f"this failed: {' '.join(words)}")
    return usage


def train(program: str, threads: int, settings: Results, source: str = "dataset:cifar10") -> Results:
    """The run's cost, with its peak memory and its files in MiB."""
    changes = [f"--set={key}={value}" for key, value in ({"evaluation.alone": "false"} | settings).items()]
    with tempfile.TemporaryDirectory() as out:
        usage = usage_of([program, "train", source, *changes, f"--threads={threads}", f"--out={out}/run"])
        cost = json.loads(Path(out, "run/summary.json").read_text())["cost"]
        disk = sum(path.stat().st_blocks for path in Path(out).rglob("*")) * 512 / (1 << 20)
    return cost | {"memory": mebibytes(usage), "disk": disk}


def sizes(cost: Results) -> list[str]:
    return [f"{cost['wall_seconds']:.0f} s", f"{cost['memory']:,.0f} MiB", f"{cost['disk']:,.0f} MiB"]


def runs(program: str, repeats: int) -> None:
    def seconds(threads: int, settings: Results, processes: int) -> float:
        with ThreadPoolExecutor() as pool:
            costs = pool.map(lambda _: train(program, threads, settings), range(processes))
            return float(max(cost["wall_seconds"] for cost in costs))

    def best(*cases: tuple[int, Results, int]) -> list[float]:
        """The cases take turns, since a shared machine's speed drifts."""
        tries = [[seconds(*case) for case in cases] for _ in range(repeats)]
        return [min(times) for times in zip(*tries, strict=True)]

    plain = {"algorithm.name": "fedper", "unknown.detector": "msp", "partition.clients": 100}
    ten = plain | {"partition.classes_per_client": 3, "training.clients_per_round": 10, "training.rounds": 20}
    five = plain | {
        "algorithm.name": "fed-co2",
        "partition.alpha": 0.3,
        "training.clients_per_round": 5,
        "training.rounds": 20,
    }
    one = plain | {"partition.clients": 1, "data.max_train": 8000, "training.rounds": 4}
    *of_ten, foster = best((1, ten, 1), (2, ten, 1), (2, ten | {"unknown.regularizer": "foster"}, 1))
    *of_one, apart = best((1, one, 1), (2, one, 1), (1, one, 2))
    times = {
        "10 of 100 sites": of_ten,
        "`fed-co2`, 5 of 100 of unequal size": best((1, five, 1), (2, five, 1)),
        "one site": of_one,
    }
    table(
        ["a whole run on CIFAR-10", "one thread", "two threads", "ratio"],
        *(
            [name, f"{single:.1f} s", f"{double:.1f} s", f"**{single / double:.2f}**"]
            for name, (single, double) in times.items()
        ),
    )
    share, without = apart / 2 / of_one[1], of_ten[1]
    print(f"Two processes finish two such sites in {apart:.1f} s, so two threads reach **{share:.0%}**.\n")
    print(f"With FOSTER the first takes {foster:.1f} s against {without:.1f} s: **{foster / without - 1:+.0%}**.\n")


def clients(program: str) -> None:
    rows = []
    for count, compact in [(1000, "false"), (10_000, "false"), (10_000, "true")]:
        many = {"partition.kind": "iid", "partition.clients": count, "data.max_train": 3, "storage.compact": compact}
        rounds = {"algorithm.name": "fed-co2", "training.clients_per_round": 500, "training.rounds": 20}
        cost = train(program, 2, many | rounds)
        rows.append([f"{count:,}", compact, f"{cost['train_wall_seconds']:.0f} s", *sizes(cost)])
    table(["`fed-co2` sites", "`storage.compact`", "the rounds", "the whole run", "peak memory", "disk"], *rows)


def write_sites(path: Path, count: int) -> None:
    """Ten rows a site, of three of ten classes, which are Gaussians in 16 columns."""
    import numpy as np

    random = np.random.default_rng(0)
    means = random.normal(size=(10, 16))
    with path.open("w") as file:
        print("site,label", *(f"x{column}" for column in range(16)), sep=",", file=file)
        for first in range(0, count, 10_000):
            site = np.arange(first, min(first + 10_000, count)).repeat(10)
            label = (site + random.integers(3, size=len(site))) % 10
            values = means[label] + random.normal(size=(len(site), 16))
            np.savetxt(file, np.column_stack([site, label, values]), "%d,%d" + ",%.3f" * 16)


def sites(program: str) -> None:
    rows = []
    for count in [100_000, 1_000_000]:
        with tempfile.TemporaryDirectory() as folder:
            write_sites(Path(folder, "sites.csv"), count)
            rows.append(
                [f"{count:,}", *sizes(train(program, 2, {"algorithm.name": "gaussian"}, f"{folder}/sites.csv"))]
            )
    table(["`gaussian` sites", "the whole run", "peak memory", "disk"], *rows)


def write_rows(path: Path, site_count: int, classes: int) -> None:
    """A million rows whose class follows from a noisy curved function of their 50 columns, which each site shifts."""
    import numpy as np

    random = np.random.default_rng(0)
    slopes, shifts = random.normal(size=(60, classes)), random.normal(size=(site_count, 50)) / 2
    with path.open("w") as file:
        print("site,label", *(f"x{column}" for column in range(50)), sep=",", file=file)
        for _ in range(20):
            site = random.integers(site_count, size=50_000)
            values = shifts[site] + random.normal(size=(len(site), 50))
            scores = np.column_stack([values, 2 * values[:, :10] * values[:, 10:20]]) @ slopes
            label = (scores + random.gumbel(size=scores.shape)).argmax(axis=1)
            np.savetxt(file, np.column_stack([site, label, values]), "%d,%d" + ",%.4f" * 50)


def tables(program: str, given: Path | None) -> None:
    """Each run trains alone too, as it does by default."""
    rows, alone = [], {"evaluation.alone": "true"}
    if given:
        cost = train(program, 2, alone | {"evaluation.folds": 5}, str(given))
        rows.append([f"`{given.name}`, with five folds", f"{cost['wall_seconds']:.1f} s", *sizes(cost)[1:]])
    for site_count, classes in [(10, 5), (100, 2)]:
        with tempfile.TemporaryDirectory() as folder:
            write_rows(Path(folder, "rows.csv"), site_count, classes)
            cost = train(program, 2, alone, f"{folder}/rows.csv")
        rows.append([f"a million rows of 50 columns, {site_count} sites, {classes} classes", *sizes(cost)])
    table(["the defaults on a table", "the whole run", "peak memory", "disk"], *rows)


def write_measurements(folder: Path, count: int) -> Path:
    """Without NumPy, since a child's peak memory is never reported as less than this process's."""
    draw, path = Random(0), folder / "rows.csv"
    with path.open("w") as file:
        print("site,label", *(f"x{column}" for column in range(10)), sep=",", file=file)
        for row in range(count):
            print(row % 4, row % 5, *(f"{draw.gauss():.4f}" for _ in range(10)), sep=",", file=file)
    return path


def write_photos(folder: Path, count: int) -> Path:
    """Smooth random colours, at four sites of five classes."""
    from PIL import Image

    draw = Random(0)
    for photo in range(count):
        path = folder / f"site{photo % 4}/class{photo % 5}/{photo}.jpg"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.frombytes("RGB", (64, 48), draw.randbytes(64 * 48 * 3)).resize((640, 480)).save(path)
    return folder


def reading(program: str) -> None:
    def cost(write: Callable[[Path, int], Path], count: int) -> str:
        with tempfile.TemporaryDirectory() as folder:
            usage = usage_of([program, "inspect", str(write(Path(folder), count))])
        return f"{usage.ru_utime + usage.ru_stime:.1f} s, {mebibytes(usage):,.0f} MiB"

    cases = [
        ("a CSV file of 50,000 rows and 12 columns", write_measurements, 50_000),
        ("400 JPEG photos of 640 × 480 px", write_photos, 400),
    ]
    rows = [[name, cost(write, count), cost(write, 10 * count)] for name, write, count in cases]
    table(["data", "once", "ten times as much"], *rows)


def masks(program: str, repeats: int) -> None:
    tries = [json.loads(subprocess.check_output([program, "bench", "masks", "--json"])) for _ in range(repeats)]
    best = min(tries, key=lambda speed: speed["seconds"])
    cells = [
        str(best["sites"]),
        f"{best['values']:,}",
        f"{best['seconds']:.2f}",
        f"{best['bytes'] / best['plain_bytes']:.3f}",
    ]
    table(["sites", "values", "seconds a site", "bytes, over those without masks"], cells)


def encoders(program: str, repeats: int) -> None:
    import numpy as np

    weights = "hf:facebook/dinov2-small"

    def own(precision: str) -> float:
        words = [program, "bench", weights, f"--set=model.precision={precision}", "--json"]
        speed = json.loads(subprocess.check_output(words))
        return float(speed["images_per_second"]) if speed["precision"] == precision else 0.0

    baseline = [sys.executable, str(Path(__file__).with_name("encoder_baseline.py")), weights.removeprefix("hf:")]
    turns = [
        json.loads(subprocess.check_output(baseline)) | {name: own(name) for name in ("f32", "fast")}
        for _ in range(repeats)
    ]
    best = [max(turn[name] for turn in turns) for name in ("pytorch", "onnxruntime", "f32", "fast")]
    table(
        ["images a second", "PyTorch", "onnxruntime", "fedken", "fedken, `fast`"],
        ["one thread", *(f"{rate:.1f}" if rate else "no effect here" for rate in best)],
    )

    def embed(folder: str, jobs: int, threads: int, count: int) -> list[str]:
        """Each job gets a share of the images, and an empty cache."""
        start, started = time.perf_counter(), []
        for job in range(jobs):
            np.save(
                f"{folder}/{job}.npy",
                np.random.default_rng().integers(256, size=(count // jobs, 32, 32, 3), dtype="u1"),
            )
            words = [program, "embed", f"{folder}/{job}.npy", f"--weights={weights}", f"--out={folder}/out{job}.npy"]
            caches = {"FEDKEN_CACHE": folder, "HF_HOME": os.environ.get("HF_HOME", "~/.cache/huggingface")}
            started.append(
                subprocess.Popen([*words, f"--threads={threads}"], stdout=subprocess.DEVNULL, env=os.environ | caches)
            )
        ended = [os.wait4(process.pid, 0) for process in started]
        if any(status != 0 for _, status, _ in ended):
            sys.exit("fedken embed failed")
        return [
            f"{count / (time.perf_counter() - start):.1f}",
            f"{max(mebibytes(usage) for *_, usage in ended):.0f} MiB",
        ]

    with tempfile.TemporaryDirectory() as folder:
        rows = [["two processes", *embed(folder, 2, 1, 400)], ["two threads", *embed(folder, 1, 2, 400)]]
    table(["`embed`, from start to end", "images a second", "peak memory"], *rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    benchmarks: dict[str, Callable[[argparse.Namespace], None]] = {
        "steps": lambda given: steps(given.program, given.repeats, given.device),
        "runs": lambda given: runs(given.program, given.repeats),
        "clients": lambda given: clients(given.program),
        "sites": lambda given: sites(given.program),
        "masks": lambda given: masks(given.program, given.repeats),
        "reading": lambda given: reading(given.program),
        "encoders": lambda given: encoders(given.program, given.repeats),
        "tables": lambda given: tables(given.program, given.table),
    }
    parser.add_argument("what", choices=benchmarks)
    parser.add_argument("--table", type=Path)
    parser.add_argument("--device", choices=["cpu", "cuda", "wgpu"], default="cpu")
    parser.add_argument("--program", default=str(Path(__file__).parents[1] / "target/release/fedken"))
    parser.add_argument("--repeats", type=int, default=3)
    arguments = parser.parse_args()
    benchmarks[arguments.what](arguments)
