"""Writes a deployment: a folder for the coordinator and one for each site, to be copied to their machines."""

import os
import re
import shlex
import sys
import tempfile
import tomllib
from pathlib import Path

from fedken import _native
from fedken._arguments import toml
from fedken._progress import session
from fedken.errors import InputError
from fedken.flower import keys
from fedken.flower.layout import AUTHORITY, SETTINGS, split_address

_SIGNING_KEY = "signing.key"

_APP = """\
# The app is fedken's own, which every machine has installed.
[project]
name = "fedken-deployment"
version = "1.0.0"
description = "Personalized federated learning with fedken"
dependencies = []

[tool.flwr.app]
publisher = "fedken"

[tool.flwr.app.components]
serverapp = "fedken_app:server"
clientapp = "fedken_app:client"

[tool.flwr.app.config]
# Sites see these, so they are set only in a simulation.
deployment = ""
"""

_START = """\
#!/bin/sh
# PYTHON names an interpreter that has fedken[flower].
written_with={python}
[ -x "$written_with" ] || written_with=python3
exec "${{PYTHON:-$written_with}}" -m fedken.flower {role} "$(dirname "$0")"
"""

_SERVICE = """\
# For systemd, with this folder at /opt/fedken/{name}, owned by the user fedken, and fedken[flower] in /opt/fedken/venv.
[Unit]
Description=fedken {name}
After=network-online.target
Wants=network-online.target

[Service]
User=fedken
Environment=PYTHON=/opt/fedken/venv/bin/python FEDKEN_CACHE=/opt/fedken/{name}/cache
ExecStart=/opt/fedken/{name}/start
Restart=on-failure
RestartSec=10
RestartPreventExitStatus=2
SuccessExitStatus=130
NoNewPrivileges=true
PrivateTmp=true
ProtectSystem=strict
ReadWritePaths=/opt/fedken/{name}

[Install]
WantedBy=multi-user.target
"""

_SITE = """\
name = {name}
# This site's labelled data. A relative path starts from this folder.
data = {data}
coordinator = {address}

# Settings that are this site's own: the keys of `data`, `unknown.sets`, `evaluation.alone` and `privacy.ceiling`.
[set]
# unknown.sets.strays = "photos-of-other-things"
"""

_COORDINATOR = """\
# The one port that other machines need to reach.
listen = {listen}
sites = {sites}

[set]
# deployment.timeout = 600
"""


def _write(folder: Path, files: dict[str, str | bytes]) -> None:
    for name, content in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        mode = 0o600 if name.endswith(".key") else 0o755 if name == "start" else 0o644
        with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(content.encode() if isinstance(content, str) else content)
    folder.chmod(0o700)


def _data_paths(sites: list[str]) -> dict[str, str]:
    paths: dict[str, str] = {}
    for name, _, data in (site.partition("=") for site in sites):
        if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}", name) or name.lower() == "coordinator":
            raise InputError(f"the site `{name}` needs another name, of a to z, A to Z, digits and -_.")
        if name.lower() in map(str.lower, paths):
            raise InputError(f"two sites are named `{name}`")
        # A path that exists here is meant from here, as in a rehearsal.
        paths[name] = str(Path(data).absolute()) if data and Path(data).exists() else data or "data"
    return paths


def _signing_keys(sites: list[str]) -> tuple[dict[str, bytes], list[str]]:
    """Each site's private key for secure sums, and the settings that hold the public ones."""
    with tempfile.TemporaryDirectory() as folder:
        roster = [f"privacy.roster.{name}={toml(_native.public_key(session(), Path(folder, name)))}" for name in sites]
        return {name: Path(folder, name, _SIGNING_KEY).read_bytes() for name in sites}, roster


def write_deployment(
    out: Path, source: tuple[str | None, list[str]], sites: list[str], address: str
) -> dict[str, Path]:
    """`sites` are `NAME` or `NAME=DATA`. Gives each site's folder."""
    (host, port), data_paths = split_address(address), _data_paths(sites)
    if source[0] is not None and not (source[0].lower().endswith(".toml") or source[0].startswith("preset:")):
        raise InputError(f"`{source[0]}` is no .toml file or preset; a site's data is given as --site NAME=DATA")
    settings = _native.common_settings(session(), (source[0] or "at-the-sites", source[1]))
    if (wanted := tomllib.loads(settings).get("training", {}).get("clients_per_round", 1)) > len(data_paths):
        raise InputError(f"`training.clients_per_round` is {wanted}; lower it, or name more sites")
    if out.exists() and any(out.iterdir()):
        raise InputError(f"{out} is not empty, and keys are never replaced; give another --out")
    signing_keys: dict[str, bytes] = {}
    privacy = tomllib.loads(settings).get("privacy", {})
    if privacy.get("secure_sum") and "roster" not in privacy:
        signing_keys, roster = _signing_keys(list(data_paths))
        settings = _native.common_settings(session(), (source[0] or "at-the-sites", source[1] + roster))
    tls = keys.tls_for(host)

    def common(role: str, name: str) -> dict[str, str | bytes]:
        return {
            SETTINGS: f"# The same at the coordinator and at every site.\n{settings}",
            AUTHORITY: tls.authority,
            "start": _START.format(python=shlex.quote(sys.executable), role=role),
            f"fedken-{name}.service": _SERVICE.format(role=role, name=name),
        }

    is_local = host in ("127.0.0.1", "localhost")
    listen = f"{'127.0.0.1' if is_local else '[::]' if ':' in host else '0.0.0.0'}:{port}"
    coordinator = common("coordinator", "coordinator")
    coordinator |= {
        "coordinator.toml": _COORDINATOR.format(listen=toml(listen), sites=toml(list(data_paths))),
        "server.crt": tls.certificate,
        "server.key": tls.key,
        "app/pyproject.toml": _APP,
        "app/fedken_app.py": "from fedken.flower.apps import client, server\n\n__all__ = ['client', 'server']\n",
    }
    for name, data in data_paths.items():
        private, coordinator[f"site-keys/{name}.pub"] = keys.node_keys()
        about = _SITE.format(name=toml(name), data=toml(data), address=toml(address))
        own: dict[str, str | bytes] = {"site.toml": about, "node.key": private}
        if signing_keys:
            own[_SIGNING_KEY] = signing_keys[name]
        _write(out / "sites" / name, common("site", name) | own)
    _write(out / "coordinator", coordinator)
    return {name: out / "sites" / name for name in data_paths}
