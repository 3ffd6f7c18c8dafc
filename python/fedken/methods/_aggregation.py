"""A rule of aggregation of your own."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from numpy.typing import ArrayLike

from fedken.errors import InputError
from fedken.methods._arrays import Arrays, Packed, all_packed, all_unpacked


@dataclass(frozen=True)
class Uploads:
    """What a round's sites sent of the tensors that the algorithm averages, by the tensors' names."""

    round: int
    """The number of rounds before this one."""
    current: Arrays
    """The weights that the sites started from."""
    mean: Arrays
    """Their weighted mean, which is FedAvg's answer."""
    memory: Arrays
    """Yours to change. It is kept from round to round, and in checkpoints."""
    _each: list[tuple[float, Arrays]] | None

    @property
    def each(self) -> list[tuple[float, Arrays]]:
        """Each site's weight and tensors, with the running statistics of batch norm."""
        if self._each is None:
            raise InputError("a rule with `needs_each = False` sees only `mean`; set it to True to read `each`")
        return self._each


class Aggregation(ABC):
    """Turns a round's uploads into the next shared tensors."""

    needs_each: ClassVar[bool] = True
    """Set it to False if the rule reads no single upload. It then works under secure sums and a privacy budget."""

    @abstractmethod
    def aggregate(self, uploads: Uploads) -> Mapping[str, ArrayLike]:
        """An array for each of `uploads.mean`, of that shape. Running statistics are averaged unless given."""


class Bridge:
    """What the native half calls."""

    def __init__(self, rule: Aggregation) -> None:
        self._rule, self.needs_each = rule, bool(rule.needs_each)

    def aggregate(
        self, round: int, tensors: list[dict[str, Packed]], each: list[tuple[float, dict[str, Packed]]]
    ) -> tuple[dict[str, Packed], dict[str, Packed]]:
        current, mean, memory = map(all_unpacked, tensors)
        single = [(weight, all_unpacked(own)) for weight, own in each] if self.needs_each else None
        following = self._rule.aggregate(Uploads(round, current, mean, memory, single))
        name = type(self._rule).__name__
        return all_packed(following, f"what {name}.aggregate gave"), all_packed(memory, f"the memory of {name}")
