"""Training, comparing and scoring. Results are dicts, with the fields that the command prints as JSON."""

from __future__ import annotations

import csv
import json
import re
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from fedken import _arguments, _native
from fedken._arguments import FilePath, Labelled, Settings, Source, assignments
from fedken._progress import session
from fedken.errors import InputError
from fedken.model import Model

#: The apostrophe that keeps a spreadsheet from running a name as a formula.
_FORMULA_GUARD = re.compile(r"^'(?=\s*[=+@-])")


def _names(given: Sequence[str]) -> list[str]:
    return [given] if isinstance(given, str) else list(given)


def _words(settings: Settings | None, pretrained: bool) -> list[str]:
    return assignments(settings) + (["--pretrained"] if pretrained else [])


class Run:
    """A finished run in its folder."""

    def __init__(self, path: FilePath) -> None:
        self.path = Path(path).absolute()
        self.summary: dict[str, Any] = json.loads(_native.summary(path))
        """Its results, as in `summary.json`."""

    def __repr__(self) -> str:
        return f"<Run in {self.path}: {len(self.clients)} clients, accuracy {self.summary['accuracy']}>"

    @property
    def clients(self) -> list[str]:
        """The names of its clients."""
        if table := self.summary.get("client_table"):
            with open(self.path / table["file"], encoding="utf-8", newline="") as rows:
                return [_FORMULA_GUARD.sub("", row["name"]) for row in csv.DictReader(rows)]
        return [client["name"] for client in self.summary["clients"]]

    def model(self, client: str, *, detector: str | None = None, false_alarm_rate: float | None = None) -> Model:
        """A client's model. Another `detector` is fitted and calibrated on the run's data."""
        return Model(_native.Model.of_run(session(), self.path, str(client), detector, false_alarm_rate))

    def global_model(self, *, detector: str | None = None) -> Model:
        """The model for a site that took no part, if the algorithm has one. `recalibrated` gives it a threshold."""
        return Model(_native.Model.global_of_run(session(), self.path, detector))

    def join(
        self, client: str, data: FilePath | Labelled, *, set: Settings | None = None
    ) -> tuple[Model, dict[str, Any]]:
        """Trains a model for a new client from the run's shared weights, and gives it with its summary."""
        with _arguments.as_path(data) as path:
            model, summary = _native.Model.join(session(), self.path, client, (path, assignments(set)))
        return Model(model), json.loads(summary)

    def update(
        self,
        source: Source,
        out: FilePath,
        *,
        set: Settings | None = None,
        resume: bool = False,
        threads: int | None = None,
        progress: bool | None = None,
    ) -> Run:
        """Trains on with new samples, classes or sites, and keeps the new run in the folder `out`.

        `source` holds all of the data as it is now, or only what is new. The arguments are those of `train`.
        """
        changes, job = assignments(set), session(threads, progress)
        with _arguments.kept_in(Path(out), source) as path:
            _native.update(job, self.path, (path, changes), out, resume)
        return Run(out)

    def dump(self, out: FilePath) -> None:
        """Writes its splits, features, logits and scores as `.npz` files."""
        _native.dump(session(), self.path, out)

    def report(self, *, images: bool = False) -> Path:
        """Writes `report.html` again, with some images of each class if asked, and gives its path."""
        return _native.report(session(), self.path, images)


def train(
    source: Source,
    out: FilePath,
    *,
    set: Settings | None = None,
    pretrained: bool = False,
    resume: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
) -> Run:
    """Trains a model for each client, and keeps the run in the folder `out`.

    `source` is a data path, a `.toml` file, `preset:NAME`, or NumPy arrays: `{"east": (x, y), ...}` by site, or one
    `(x, y)` to be partitioned. `x` holds images (NHWC, uint8) or feature vectors, or is a pandas DataFrame. The data
    is copied to `out/arrays`. `set` changes any key, as in `{"training.rounds": 50}`. With `pretrained`, it learns
    from the features of the recommended encoder for images or text. With `resume`, a stopped run goes on.
    """
    changes, job = _words(set, pretrained), session(threads, progress)
    with _arguments.kept_in(Path(out), source) as path:
        _native.train(job, (path, changes), out, resume)
    return Run(out)


def compare(
    source: Source,
    out: FilePath,
    *,
    vary: Mapping[str, Sequence[Any]] | None = None,
    seeds: int = 1,
    set: Settings | None = None,
    pretrained: bool = False,
    columns: Sequence[str] = (),
    baseline: str | None = None,
    only: Sequence[str] = (),
    resume: bool = False,
    threads: int | None = None,
    progress: bool | None = None,
) -> dict[str, Any]:
    """Trains a row for each combination in `vary`, over seeds and on identical partitions, and gives the table.

    `vary` is as in `{"algorithm.name": ["fedavg", "fed-co2"]}`, and `seeds` is how many. `columns`, `baseline` and
    `only` are the command's flags, and the other arguments are those of `train`. In the result,
    `["rows"][0]["cells"]["accuracy"]` has a `mean`, a `deviation`, the `values` by seed, and the `difference`.
    """
    if not isinstance(seeds, int):
        raise InputError(f"`seeds` is {seeds!r}, but must be how many to run, counting up from the setting `seed`")

    def spelled(values: Sequence[Any]) -> str:
        each = [values] if isinstance(values, str | int | float) else values
        return ",".join(value if isinstance(value, str) else _arguments.toml(value) for value in each)

    rows = (
        [f"{key}={spelled(values)}" for key, values in (vary or {}).items()],
        max(seeds, 0),
        _names(columns),
        baseline,
        _names(only),
    )
    changes, job = _words(set, pretrained), session(threads, progress)
    with _arguments.kept_in(Path(out), source) as path:
        return json.loads(_native.compare(job, (path, changes), rows, out, resume))


def inspect(source: Source, *, set: Settings | None = None, pretrained: bool = False) -> dict[str, Any]:
    """What `train` would read, train and share. It trains nothing."""
    with _arguments.as_path(source) as path:
        return json.loads(_native.inspect(session(), (path, _words(set, pretrained))))


def evaluate(
    run_or_model: Run | FilePath,
    *,
    data: Source | None = None,
    unknown: Mapping[str, FilePath | ArrayLike] | None = None,
    detectors: Sequence[str] = (),
    threads: int | None = None,
) -> dict[str, Any]:
    """Scores a run or a model's file again: on other labelled `data`, on more unknown sets, with more detectors."""
    source = run_or_model.path if isinstance(run_or_model, Run) else run_or_model
    with ExitStack() as stack:

        def path_of(inputs: Any) -> FilePath:
            return stack.enter_context(_arguments.as_path(inputs if _arguments.is_path(inputs) else {"x": inputs}))

        sets = [(name, path_of(inputs)) for name, inputs in (unknown or {}).items()]
        labelled = None if data is None else stack.enter_context(_arguments.as_path(data))
        return json.loads(_native.evaluate(session(threads), source, labelled, sets, _names(detectors)))


def demo(out: FilePath = "fedken-demo", *, threads: int | None = None, progress: bool | None = None) -> Run:
    """Trains on a built-in sample of Fashion-MNIST. It needs no network and no files."""
    _native.demo(session(threads, progress), out)
    return Run(out)
