"""Arrays as they cross to the native half: little-endian `float32` bytes, and the number of columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from fedken.errors import InputError

Packed = tuple[bytes, int]
Arrays = dict[str, NDArray[Any]]


def unpacked(packed: Packed) -> NDArray[np.float32]:
    values, columns = packed
    return np.frombuffer(values, "<f4").reshape(-1, columns).astype(np.float32)


def packed(values: ArrayLike) -> Packed:
    found = np.asarray(values, "<f4")
    return found.tobytes(), found.shape[-1] if found.ndim else 1


def all_unpacked(tensors: Mapping[str, Packed]) -> Arrays:
    return {name: unpacked(tensor) for name, tensor in tensors.items()}


def all_packed(arrays: object, what: str) -> dict[str, Packed]:
    if not isinstance(arrays, Mapping) or not all(isinstance(name, str) for name in arrays):
        raise InputError(f"{what} must be a dict of arrays by name, and is a {type(arrays).__name__}")
    for name, values in arrays.items():
        if np.ndim(values) > 2 or not np.size(values):
            raise InputError(
                f"`{name}` of {what} has the shape {np.shape(values)}; give it one or two axes, and values"
            )
        if not np.isfinite(np.asarray(values, np.float32)).all():
            raise InputError(f"`{name}` of {what} holds values that are not finite")
    return {name: packed(values) for name, values in arrays.items()}
