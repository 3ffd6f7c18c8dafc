"""A model's answers."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, overload

import numpy as np
from numpy.typing import NDArray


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
    kept: dict[str, str] = field(default_factory=dict, repr=False, hash=False)
    """Its cells in the columns that were to be kept."""
    known_elsewhere_as: str | None = field(default=None, repr=False)
    """For an unknown input that is explained, the class that other sites know it as, if their statistics say so."""
    odd_columns: list[str] = field(default_factory=list, repr=False, hash=False)
    """For such a row of a table, the columns that most make it unknown."""


class Predictions(Sequence[Prediction]):
    """The answers in the order of the inputs: a sequence of `Prediction`, and each field as an array."""

    def __init__(self, document: dict[str, Any]) -> None:
        self._rows = [
            Prediction(**row | {"confidence": np.nan} if row["confidence"] is None else row)
            for row in document["predictions"]
        ]
        self.skipped: list[dict[str, str]] = document["skipped"]
        """The `path` and `reason` of each input that could not be read, if `data.on_bad_file` is `skip`."""
        self.drift: dict[str, Any] | None = document["drift"]
        """For 20 inputs or more: whether they have `drifted` from the calibration data, and in which `columns`."""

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
