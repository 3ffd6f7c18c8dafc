"""What a table of the results page is made of: each cell is a measure of one command, over seeds."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Record = dict[str, Any]
# Takes a finished run and the row's detector.
Measure = Callable[[Record, str], float]


@dataclass(frozen=True)
class Command:
    """The arguments of `fedken train`, but for the seed and the folder."""

    source: str
    # `KEY=VALUE`, separated by spaces.
    settings: str = ""

    def plus(self, settings: str) -> "Command":
        return Command(self.source, f"{self.settings} {settings}".strip())

    def arguments(self) -> list[str]:
        return [self.source, *(word for setting in self.settings.split() for word in ("--set", setting))]

    def idle_settings(self, notes: Sequence[str]) -> list[str]:
        """Those of a run's notes which say that one of these settings did nothing, as 8 bits do on some processors."""
        starts = tuple(f"`{setting.partition('=')[0]}` has no effect" for setting in self.settings.split())
        return [note for note in notes if note.startswith(starts)]

    def __str__(self) -> str:
        return shlex.join(["fedken", "train", *self.arguments()])


@dataclass(frozen=True)
class Case:
    """Data, a partition and a length, under a paper's settings and under fedken's defaults."""

    paper: Command | None = None
    defaults: Command | None = None

    def plus(self, settings: str) -> "Case":
        return Case(*(command and command.plus(settings) for command in (self.paper, self.defaults)))


@dataclass(frozen=True)
class Row:
    name: str
    settings: str = ""
    # By default the one that the run predicts with.
    detector: str | None = None
    uses_defaults: bool = False


@dataclass(frozen=True)
class Column:
    name: str
    case: Case
    measure: Measure
    # The published figures, in percent, by row.
    paper: Mapping[str, float] = field(default_factory=dict)
    # If given, the only rows that are run.
    rows: Sequence[str] = ()
    # If given, cells show their difference from this row, paired by seed.
    baseline: str | None = None

    def start(self, row: Row) -> Command | None:
        """What a row's own settings are added to, if it has a cell here."""
        if self.rows and row.name not in self.rows:
            return None
        return self.case.defaults if row.uses_defaults else self.case.paper


@dataclass(frozen=True)
class Table:
    name: str
    rows: Sequence[Row]
    columns: Sequence[Column]
    seeds: int = 1
    # Off where an earlier table or the names themselves say what the rows set.
    shows_settings: bool = False

    def runs(self, row: Row, column: Column) -> list[Command]:
        start = column.start(row)
        return [start.plus(f"{row.settings} seed={seed}".strip()) for seed in range(self.seeds)] if start else []

    def all_runs(self) -> Iterator[Command]:
        """Each once, seed by seed, so that a stopped job leaves whole comparisons."""
        cells = [self.runs(row, column) for column in self.columns for row in self.rows]
        return iter(dict.fromkeys(runs[seed] for seed in range(self.seeds) for runs in cells if runs))


def summary_field(name: str) -> Measure:
    return lambda record, _: record[name]


def detection(name: str, *sets: str) -> Measure:
    """A measure of detection, as a mean over unknown sets."""
    return lambda record, detector: sum(record["unknown"][detector][each][name] for each in sets) / len(sets)


def unknown_sets(*names: str) -> str:
    return " ".join(f"unknown.sets.{name}=dataset:ood/{name}.npy" for name in names)


def algorithm_rows(*names: str, uses_defaults: bool = False) -> list[Row]:
    return [Row(name, f"algorithm.name={name}", uses_defaults=uses_defaults) for name in names]


def published(rows: Sequence[str], figures: Sequence[float]) -> dict[str, float]:
    return dict(zip(rows, figures, strict=True))


ACCURACY = summary_field("accuracy")
DEFAULTS = Row("fedken's defaults", uses_defaults=True)
