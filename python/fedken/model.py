"""A site's finished model, and its answers."""

from __future__ import annotations

import json
import os
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, overload

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedken import _arguments, _native
from fedken._arguments import FilePath, Labelled, Settings
from fedken._progress import session


@dataclass(frozen=True)
class Prediction:
    """The answer for one input. `unknown` and `p_value` are None if the model has no calibration data."""

    input: str
    label: str
    """The likeliest class, also where the input is unknown."""
    confidence: float
    """That class's probability."""
    unknown: bool | None
    """Whether `p_value` is at most the model's false-alarm rate."""
    p_value: float | None
    """The share of known inputs that look at least as unknown as this one."""


class Predictions(Sequence[Prediction]):
    """The answers in the order of the inputs: a sequence of `Prediction`, and each field as an array."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._rows = [Prediction(**row) for row in document["predictions"]]
        self.skipped: list[dict[str, str]] = document["skipped"]
        """The `path` and `reason` of each input that could not be read, if `data.on_bad_file` is `skip`."""

    def __len__(self) -> int:
        return len(self._rows)

    @overload
    def __getitem__(self, index: int) -> Prediction: ...
    @overload
    def __getitem__(self, index: slice) -> list[Prediction]: ...
    def __getitem__(self, index: int | slice) -> Prediction | list[Prediction]:
        return self._rows[index]

    def __repr__(self) -> str:
        shown = [f"unknown ({row.label})" if row.unknown else row.label for row in self[:5]] + ["…"] * (len(self) > 5)
        return f"<Predictions: {', '.join(shown)}; {int(self.unknown.sum())} of {len(self)} unknown>"

    @property
    def label(self) -> NDArray[np.str_]:
        """Each likeliest class, as text: compare it with `y.astype(str)` if the labels were numbers."""
        return np.array([row.label for row in self], dtype=str)

    @property
    def confidence(self) -> NDArray[np.float64]:
        """Each one's probability."""
        return np.array([row.confidence for row in self], dtype=float)

    @property
    def unknown(self) -> NDArray[np.bool_]:
        """Whether each input is unknown; all false without calibration data."""
        return np.array([bool(row.unknown) for row in self], dtype=bool)

    @property
    def p_value(self) -> NDArray[np.float64]:
        """Each p-value; NaN without calibration data."""
        return np.array([row.p_value for row in self], dtype=float)


class Model:
    """A site's model with its detector and threshold. It comes from `fedken.load`, `Run.model` or `Run.join`."""

    def __init__(self, native: _native.Model) -> None:
        self._native = native
        facts = json.loads(native.facts())
        self.client: str = facts["client"]
        self.classes: list[str] = facts["classes"]
        self.detector: str = facts["detector"]
        self.false_alarm_rate: float = facts["false_alarm_rate"]
        self.threshold: str = facts["threshold"]
        """`exact`, `approximate` or `none`."""
        self.holds_samples: bool = facts["holds_samples"]
        """Whether it holds features of training samples, and so should be guarded as the data is."""
        self.thin_classes: list[str] = facts["thin_classes"]
        """The classes whose mean in it may rest on under three samples, and so all but show them."""

    def __repr__(self) -> str:
        return f"<Model of {self.client}: {len(self.classes)} classes, detector {self.detector}>"

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        with tempfile.TemporaryDirectory(prefix="fedken-") as folder:
            self.save(path := Path(folder) / "model.safetensors")
            return _from_bytes, (path.read_bytes(),)

    def predict(
        self,
        inputs: FilePath | Sequence[FilePath] | ArrayLike,
        *,
        set: Settings | None = None,
        threads: int | None = None,
    ) -> Predictions:
        """Gives each input a label, and says whether it is unknown.

        `inputs` is a path or a list of them (images, folders, arrays, tables), an array of images (NHWC, uint8,
        all of one size, which need not be the model's) or of feature vectors, or a pandas DataFrame. `set` changes
        how files are read, as in `{"data.on_bad_file": "skip"}`.
        """
        native, given = self._native.with_settings(_arguments.assignments(set)), inputs
        paths: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
        if all(isinstance(path, str | os.PathLike) for path in paths):
            return Predictions(json.loads(native.predict(session(threads), paths)))
        if hasattr(given, "to_csv"):
            with tempfile.TemporaryDirectory(prefix="fedken-") as folder:
                table = Path(folder) / "table.csv"
                _arguments.write_table(given, table)
                document = json.loads(native.with_settings(["data.decimal=point"]).predict(session(threads), [table]))
            for row in document["predictions"]:
                row["input"] = row["input"].removeprefix(str(table))
            return Predictions(document)
        return Predictions(json.loads(native.predict_npy(session(threads), _arguments.npy(given))))  # type: ignore[arg-type]

    def recalibrated(self, data: FilePath | Labelled, *, false_alarm_rate: float | None = None) -> Model:
        """This model with its threshold set on fresh data of its classes: a path, or `(x, y)`."""
        rate = self.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
        with _arguments.as_path(data) as path:
            return Model(self._native.recalibrated(session(), path, rate))

    def save(self, path: FilePath) -> None:
        """Writes it as `.safetensors`, for `fedken.load` and `fedken predict`, or as `.onnx`."""
        self._native.save(path)


def load(path: FilePath) -> Model:
    """Reads a model from a `.safetensors` file."""
    return Model(_native.Model.load(path))


def _from_bytes(content: bytes) -> Model:
    with tempfile.TemporaryDirectory(prefix="fedken-") as folder:
        (path := Path(folder) / "model.safetensors").write_bytes(content)
        return load(path)
