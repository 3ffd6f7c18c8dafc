"""A site's finished model."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedken import _arguments, _native
from fedken._arguments import FilePath, Frame, Labelled, Settings
from fedken._progress import session
from fedken._wording import in_python_terms, standing_in
from fedken.methods._arrays import unpacked
from fedken.predictions import Prediction, Predictions

__all__ = ["Model", "Prediction", "Predictions", "load"]

Inputs = FilePath | Sequence[FilePath] | ArrayLike | Frame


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
        self.min_count: int | None = facts["min_count"]
        """The `privacy.min_count` that it was made under. A model from before that key has none."""
        self.holds: list[str] = facts["holds"]
        """What it holds of the data, in sentences."""
        self.thin_classes: list[str] = facts["thin_classes"]
        """The classes whose mean in it may rest on under three samples, and so all but show them."""
        self.made: dict[str, Any] | None = facts["made"]
        """When it was made, by which version and from what data, if it says."""

    def __repr__(self) -> str:
        return f"<Model of {self.client}: {len(self.classes)} classes, detector {self.detector}>"

    def allowing_samples(self) -> Model:
        """This model, which can be saved and pickled even if that shows training samples, as with `knn`."""
        return Model(self._native.allowing_samples())

    def __reduce__(self) -> tuple[Any, tuple[bytes]]:
        with tempfile.TemporaryDirectory(prefix="fedken-") as folder:
            self.save(path := Path(folder) / "model.safetensors")
            return _from_bytes, (path.read_bytes(),)

    @contextmanager
    def _reading(self, inputs: Any, set: Settings | None) -> Iterator[tuple[_native.Model, list[Any], bytes | None]]:
        """The model under these settings, and the inputs as paths or as the bytes of a `.npy` file."""
        native = self._native.with_settings(_arguments.assignments(set))
        paths = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
        if all(map(_arguments.is_path, paths)):
            yield native, paths, None
        elif hasattr(inputs, "to_csv"):
            with tempfile.TemporaryDirectory(prefix="fedken-") as folder:
                _arguments.write_table(inputs, table := Path(folder) / "table.csv")
                with standing_in(table, "the DataFrame"):
                    yield native.with_settings(["data.decimal=point"]), [table], None
        else:
            yield native, [], _arguments.npy(inputs)

    @in_python_terms
    def predict(
        self,
        inputs: Inputs,
        *,
        keep: Sequence[str] = (),
        explain: bool = False,
        set: Settings | None = None,
        threads: int | None = None,
    ) -> Predictions:
        """Gives each input a label, and says whether it is unknown.

        `inputs` is a path or a list of them (images, folders, arrays, tables), an array of images (NHWC, uint8,
        all of one size, which need not be the model's) or of feature vectors, or a pandas DataFrame. `keep` names
        columns to carry through as text, and `explain` asks why inputs are unknown. `set` changes how files are
        read, as in `{"data.on_bad_file": "skip"}`.
        """
        wanted = ([keep] if isinstance(keep, str) else list(keep), explain)
        with self._reading(inputs, set) as (native, paths, npy):
            document = json.loads(native.predict(session(threads), paths, npy, wanted))
        for row in document["predictions"] if hasattr(inputs, "to_csv") else ():
            row["input"] = row["input"].removeprefix(str(paths[0]))
        return Predictions(document)

    @in_python_terms
    def _outputs(self, inputs: Inputs, set: Settings | None, threads: int | None) -> list[NDArray[np.float32]]:
        with self._reading(inputs, set) as (native, paths, npy):
            return [unpacked(rows) for rows in native.logits_and_features(session(threads), paths, npy)]

    def logits(self, inputs: Inputs, *, set: Settings | None = None, threads: int | None = None) -> NDArray[np.float32]:
        """What it answers by: a column for each of `classes`, and minus infinity for those that it never answers."""
        return self._outputs(inputs, set, threads)[0]

    def features(
        self, inputs: Inputs, *, set: Settings | None = None, threads: int | None = None
    ) -> NDArray[np.float32]:
        """What its last layer reads, with a row for each input."""
        return self._outputs(inputs, set, threads)[1]

    def predict_proba(
        self, inputs: Inputs, *, set: Settings | None = None, threads: int | None = None
    ) -> NDArray[np.float64]:
        """Each input's probabilities, with a column for each of `classes`."""
        logits = self.logits(inputs, set=set, threads=threads).astype(float)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True))
        return weights / weights.sum(axis=1, keepdims=True)

    @in_python_terms
    def with_sensitivity(self, label: str, share: float) -> Model:
        """This model, answering `label` readily enough to find that share of it among its calibration samples."""
        return Model(self._native.with_sensitivity(str(label), share))

    @in_python_terms
    def recalibrated(self, data: FilePath | Labelled | Frame, *, false_alarm_rate: float | None = None) -> Model:
        """This model with its threshold set on fresh data of its classes: a path, or `(x, y)`."""
        rate = self.false_alarm_rate if false_alarm_rate is None else false_alarm_rate
        with _arguments.as_path(data) as path:
            return Model(self._native.recalibrated(session(), path, rate))

    @in_python_terms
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
