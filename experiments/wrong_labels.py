#!/usr/bin/env python3
"""Plants five wrong labels among images in SITE/CLASS folders, and counts those among the report's ten likeliest."""

import argparse
import json
import random
import shutil
import tempfile
from pathlib import Path

import fedken

PLANTED = 5


def found(source: Path, seed: int) -> int:
    files, draw = sorted(source.glob("*/*/*")), random.Random(seed)
    classes, chosen, planted = sorted({file.parent.name for file in files}), draw.sample(files, PLANTED), set()
    with tempfile.TemporaryDirectory() as folder:
        data = shutil.copytree(source, Path(folder, "data"))
        for file in chosen:
            site, label, name = file.relative_to(source).parts
            wrong = data / site / draw.choice([other for other in classes if other != label]) / f"{label}-{name}"
            wrong.parent.mkdir(exist_ok=True)
            planted.add(str((data / site / label / name).rename(wrong)))
        settings = {"evaluation.folds": 5, "evaluation.alone": False}
        run = fedken.train(data, Path(folder, "run"), pretrained=True, set=settings, progress=False)
        listed = json.loads((run.path / "details.json").read_text())["suspects"]["wrong_labels"]
    return len(planted & {case["input"] for case in listed})


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("source", type=Path)
    parser.add_argument("--runs", type=int, default=20)
    options = parser.parse_args()
    # The ranking was chosen on other seeds.
    counts = [found(options.source, seed) for seed in range(100, 100 + options.runs)]
    print(f"found {counts}, and on average {sum(counts) / len(counts):.2f} of {PLANTED}")


if __name__ == "__main__":
    main()
