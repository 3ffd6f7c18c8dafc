"""Flower's programs as child processes."""

import ctypes
import fcntl
import json
import os
import signal
import socket
import subprocess
import sys
import sysconfig
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from fedken.errors import InputError, MachineError

_START_SECONDS = 120
_SET_PARENT_DEATH_SIGNAL = 1


def free_port() -> int:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Keeps a second launcher out of a folder."""
    (folder / ".flower").mkdir(exist_ok=True)
    with open(folder / ".flower" / "lock", "w") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise InputError(f"{folder} is already running") from None
        yield


def _end_with_parent() -> None:
    if sys.platform == "linux":
        ctypes.CDLL(None).prctl(_SET_PARENT_DEATH_SIGNAL, signal.SIGKILL)


class Flower:
    """Runs Flower with its home in `folder`, so that none of the user's own connections is ever used."""

    def __init__(self, folder: Path, variables: dict[str, str]) -> None:
        self.home = folder / ".flower"
        path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ.get("PATH", "")])
        bypass = ",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy", os.environ.get("NO_PROXY"))]))
        self._environment = (
            os.environ
            | variables
            | {"FLWR_HOME": str(self.home), "PATH": path, "no_proxy": bypass, "PYTHONUNBUFFERED": "1"}
        )

    @contextmanager
    def running(self, *words: object, **streams: Any) -> Iterator[subprocess.Popen[str]]:
        """At the end, the program is stopped with all that it started."""
        process = subprocess.Popen(
            list(map(str, words)),
            env=self._environment,
            text=True,
            start_new_session=True,
            preexec_fn=_end_with_parent,
            **streams,
        )
        try:
            yield process
        finally:
            with suppress(ProcessLookupError, subprocess.TimeoutExpired):
                os.killpg(process.pid, signal.SIGTERM)
                process.wait(10)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)
            process.wait()

    def ask(self, *words: object) -> dict[str, Any]:
        """Runs a `flwr` command."""
        command = ["flwr", *map(str, words), "--format", "json"]
        done = subprocess.run(command, env=self._environment, capture_output=True, text=True)
        with suppress(ValueError):
            if (answer := json.loads(done.stdout)).get("success"):
                return answer
        raise MachineError(f"`{' '.join(command)}` failed: {done.stdout}{done.stderr}")


def wait_for_port(port: int, process: subprocess.Popen[str], log: Path) -> None:
    deadline = time.monotonic() + _START_SECONDS
    while process.poll() is None and time.monotonic() < deadline:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), 1):
            return
        time.sleep(0.2)
    raise MachineError(f"Flower's SuperLink did not start; see {log}")
