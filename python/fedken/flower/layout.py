"""What the folders of a coordinator and of a site say of themselves."""

import re
import tomllib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from fedken._arguments import FilePath, assignments
from fedken.errors import InputError

SETTINGS = "settings.toml"
AUTHORITY = "ca.crt"


def split_address(address: str) -> tuple[str, int]:
    found = re.fullmatch(r"(?:\[([0-9a-fA-F:]+)\]|([A-Za-z0-9][A-Za-z0-9.-]*)):(\d{1,5})", address)
    if not found or not 1 <= int(found[3]) <= 65535:
        raise InputError(f"`{address}` is not HOST:PORT, as in coordinator.example.org:9092")
    return found[1] or found[2], int(found[3])


def _read(path: Path, kinds: dict[str, type]) -> dict[str, Any]:
    try:
        table: dict[str, Any] = {"set": {}} | tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except (OSError, ValueError) as error:
        raise InputError(f"cannot read {path}: {error}") from error
    for key in table.keys() | kinds.keys():
        if key not in kinds:
            raise InputError(f"{path}: there is no key `{key}`; the keys are {', '.join(kinds)}")
        if not isinstance(table.get(key), kinds[key]):
            raise InputError(f"{path}: `{key}` must be set, as {kinds[key].__name__}")
    return table


@dataclass(frozen=True)
class Member:
    """Either kind of folder."""

    folder: Path
    changes: list[str]

    @property
    def source(self) -> tuple[FilePath, list[str]]:
        return self.folder / SETTINGS, self.changes

    @staticmethod
    def _changes(folder: Path, table: dict[str, Any]) -> list[str]:
        """Paths are relative to the folder, whatever the working directory of Flower's processes."""
        changes = []
        for key, value in (assignment.split("=", 1) for assignment in assignments(table)):
            text = tomllib.loads(f"value = {value}")["value"]
            names_a_file = key.startswith("unknown.sets.") or key.endswith(".path") or key == "model.weights"
            if names_a_file and isinstance(text, str) and not text.startswith(("hf:", "dataset:")):
                text = folder / Path(text).expanduser()
            changes += assignments({key: text})
        return changes


@dataclass(frozen=True)
class Coordinator(Member):
    listen: str
    sites: list[str]

    @classmethod
    def read(cls, folder: Path) -> "Coordinator":
        table = _read(folder / "coordinator.toml", {"listen": str, "sites": list, "set": dict})
        split_address(table["listen"])
        return cls(folder, cls._changes(folder, table["set"]), table["listen"], list(map(str, table["sites"])))

    @property
    def run(self) -> Path:
        return self.folder / "run"

    @property
    def nodes(self) -> Path:
        """Each site's node id, as JSON. It is written when the site's key is registered."""
        return self.folder / ".flower" / "nodes.json"

    @property
    def outcome(self) -> Path:
        """How the last run of the app ended, as JSON."""
        return self.folder / ".flower" / "outcome.json"


@dataclass(frozen=True)
class Site(Member):
    name: str
    coordinator: str

    @classmethod
    def read(cls, folder: Path) -> "Site":
        table = _read(folder / "site.toml", {"name": str, "data": str, "coordinator": str, "set": dict})
        split_address(table["coordinator"])
        changes = cls._changes(folder, {"data.path": table["data"]} | table["set"])
        return cls(folder, changes, table["name"], table["coordinator"])
