"""An encoder's features."""

from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
from numpy.typing import NDArray

from fedken import _arguments, _native
from fedken._arguments import FilePath, Settings, assignments
from fedken._progress import session
from fedken._wording import in_python_terms


@in_python_terms
def embed(
    inputs: Any,
    weights: FilePath,
    *,
    set: Settings | None = None,
    threads: int | None = None,
    progress: bool | None = None,
) -> NDArray[np.float32]:
    """A row of features for each input, from the encoder that `weights` names as `model.weights` does.

    `inputs` is a path, a list of paths, an array of images (NHWC, uint8), or a pandas DataFrame with a column of text.
    """
    with ExitStack() as stack:
        paths: list[FilePath]
        if _arguments.is_path(inputs):
            paths = [inputs]
        elif isinstance(inputs, list | tuple) and all(map(_arguments.is_path, inputs)):
            paths = list(inputs)
        elif hasattr(inputs, "to_csv"):
            _arguments.write_table(inputs, table := Path(stack.enter_context(TemporaryDirectory()), "texts.csv"))
            paths = [table]
        else:
            paths = [stack.enter_context(_arguments.as_path({"x": inputs}, "the input"))]
        changes = assignments({**(set or {}), "model.weights": weights})
        width, values = _native.embed(session(threads, progress), paths, changes)
    return np.frombuffer(values, "<f4").reshape(-1, width).astype(np.float32)
