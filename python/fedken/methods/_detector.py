"""A detector of your own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedken.errors import InputError
from fedken.methods._arrays import Arrays, Packed, all_packed, all_unpacked, unpacked

_Labelled = tuple[list[Packed], list[int], list[str]]


@dataclass(frozen=True)
class Samples:
    """What a site's model makes of some inputs, with a row for each."""

    features: NDArray[np.float32]
    """What the last layer reads."""
    descriptors: NDArray[np.float32]
    """What the built-in distances are taken on."""
    logits: NDArray[np.float32]
    """A column for each of the site's own classes."""


@dataclass(frozen=True)
class Training(Samples):
    """A site's training samples, or about 2,000 of them."""

    labels: NDArray[np.int64]
    """Indices into `classes`."""
    classes: list[str]
    """All classes of the federation."""


class Detector(ABC):
    """Scores inputs, higher for more unknown. fedken calibrates the scores and measures them.

    Arrays are kept as `float32` with two axes, so a vector comes back as one row. Sites run at the same time on one
    object: keep what is learned in the state that `fit` returns.
    """

    @abstractmethod
    def score(self, samples: Samples, state: Arrays) -> ArrayLike:
        """A number for each row, which must not depend on the other rows. `state` is what `fit` returned."""

    def fit(self, training: Training, totals: Arrays) -> Mapping[str, ArrayLike]:
        """What a site's model keeps. `totals` holds `sums`, added over the sites; by default it is all that is kept."""
        return totals

    def sums(self, training: Training) -> Mapping[str, ArrayLike]:
        """What a site sends, to be added over all sites. `inspect` shows the first line of your docstring for it.

        The shapes may depend on the widths of the features and on the number of classes alone. They are found by one
        call with made-up samples, and a site sends nothing of another shape.
        """
        return {}


def _training(rows: list[Packed], labels: list[int], classes: list[str]) -> Training:
    features, descriptors, logits = map(unpacked, rows)
    return Training(features, descriptors, logits, np.array(labels, np.int64), classes)


class Bridge:
    """What the native half calls."""

    def __init__(self, detector: Detector, setting: str) -> None:
        self._detector, self._name, self._setting = detector, type(detector).__name__, setting

    def about(self) -> tuple[bool, str | None]:
        own = type(self._detector)
        if own.sums is Detector.sums:
            return own.fit is not Detector.fit, None
        # Sums with one description are taken to be the same, and are gathered once.
        words = (own.sums.__doc__ or "sums").strip().partition("\n")[0].rstrip(".")
        return True, f"{words[:1].lower()}{words[1:]} (for {self._setting})"

    def score(self, rows: list[Packed], state: dict[str, Packed]) -> Any:
        samples = Samples(*map(unpacked, rows))
        scores = np.asarray(self._detector.score(samples, all_unpacked(state)), float)
        if scores.shape != (len(samples.logits),):
            raise InputError(
                f"{self._name}.score gave the shape {scores.shape} for {len(samples.logits)} rows; give a number a row"
            )
        if not np.isfinite(scores).all():
            raise InputError(f"{self._name}.score gave values that are not finite")
        return scores.tolist()

    def fit(self, training: _Labelled, totals: dict[str, Packed]) -> dict[str, Packed]:
        return all_packed(self._detector.fit(_training(*training), all_unpacked(totals)), f"what {self._name}.fit gave")

    def sums(self, training: _Labelled) -> dict[str, Packed]:
        return all_packed(self._detector.sums(_training(*training)), f"what {self._name}.sums gave")

    def shapes(self, features: int, descriptors: int, classes: int) -> dict[str, list[int]]:
        # Before the data is read, there may be no classes.
        classes = max(classes, 1)
        labels, random = np.arange(2 * classes) % classes, np.random.default_rng(0)
        rows = [random.random((len(labels), width), np.float32) for width in (features, descriptors, classes)]
        sums = self._detector.sums(Training(rows[0], rows[1], rows[2], labels, [str(name) for name in range(classes)]))
        return {
            name: list(unpacked(sum).shape) for name, sum in all_packed(sums, f"what {self._name}.sums gave").items()
        }
