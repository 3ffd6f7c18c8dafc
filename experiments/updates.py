#!/usr/bin/env python3
"""Prints the table of "Updates" in docs/results.md, for CSV files that have the columns `site` and `label`."""

import argparse
import csv
import json
import random
import subprocess
import tempfile
from pathlib import Path
from typing import Any

from privacy import spread, with_split


def one_run(program: Path, source: Path, seed: int) -> list[float]:
    """The first sites' accuracy before and after an update, all sites' after it, and all sites' from scratch."""

    def run(*words: str) -> Any:
        command = [str(program), *words, "--set=evaluation.alone=false", "--json"]
        return json.loads(subprocess.run(command, cwd=folder, check=True, capture_output=True).stdout)

    with tempfile.TemporaryDirectory() as folder:
        with_split(source, seed, table := Path(folder, "all.csv"))
        rows, draw = list(csv.DictReader(table.read_text().splitlines())), random.Random(f"early {seed}")
        late = draw.choice(sorted({row["site"] for row in rows}))
        with Path(folder, "early.csv").open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]))
            writer.writeheader()
            writer.writerows(
                row for row in rows if row["site"] != late and (row["split"] == "test" or draw.random() < 0.5)
            )
        before, after = run("train", "early.csv", "--out=a"), run("update", "a", "all.csv", "--replace", "--out=b")
        afresh = run("train", "all.csv", "--out=c")
    first = [site["accuracy"] for site in after["clients"] if site["name"] != late]
    return [before["accuracy"], sum(first) / len(first), after["accuracy"], afresh["accuracy"]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sources", nargs="+", type=Path)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--fedken", type=Path, default=Path(__file__).parents[1] / "target/release/fedken")
    options = parser.parse_args()
    print("| table | the first sites, before | the same, updated | all sites, updated | all sites, trained afresh |")
    print("|---|---|---|---|---|")
    for source in options.sources:
        runs = [one_run(options.fedken.absolute(), source, seed) for seed in range(options.runs)]
        print(f"| `{source.stem}` | {' | '.join(spread(list(column)) for column in zip(*runs, strict=True))} |")


if __name__ == "__main__":
    main()
