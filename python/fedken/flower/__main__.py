"""The command line of deployments."""

import argparse
import importlib.util
import json
import os
import shlex
import signal
import sys
from pathlib import Path

from fedken.errors import FedkenError, InputError


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="fedken")
    commands = parser.add_subparsers(dest="command", required=True)
    about = "Write a deployment for named sites: the app, certificates, keys, start scripts and service files."
    deploy = commands.add_parser("deploy", help=about, description=about)
    deploy.add_argument(
        "source", nargs="?", metavar="SETTINGS", help="a .toml file or preset:NAME; by default the defaults"
    )
    deploy.add_argument("--set", action="append", default=[], metavar="KEY=VALUE", help="change one setting")
    deploy.add_argument(
        "--pretrained",
        action="store_true",
        help="use the recommended encoder: for text if data.text_column is set, and otherwise for images",
    )
    deploy.add_argument(
        "--site",
        action="append",
        required=True,
        metavar="NAME[=DATA]",
        help="a site, with the path of its data on its own machine; a relative path that exists here is made absolute",
    )
    deploy.add_argument("--address", required=True, metavar="HOST:PORT", help="where the sites reach the coordinator")
    deploy.add_argument("--out", required=True, type=Path, metavar="DIR", help="a new folder")
    deploy.add_argument("--json", action="store_true", help="print one JSON document")
    for name, about in [
        ("coordinator", "run the coordinator until training is finished"),
        ("site", "run a site until it is stopped"),
        ("simulate", "run a whole deployment on Flower's Ray engine"),
    ]:
        commands.add_parser(name, help=about, description=about).add_argument("folder", type=Path)
    return parser


def _deploy(arguments: argparse.Namespace) -> None:
    from fedken.flower.writer import write_deployment

    words = arguments.set + (["--pretrained"] if arguments.pretrained else [])
    sites = write_deployment(arguments.out, (arguments.source, words), arguments.site, arguments.address)
    coordinator = arguments.out / "coordinator"
    if arguments.json:
        print(json.dumps({"coordinator": str(coordinator), "sites": {name: str(path) for name, path in sites.items()}}))
        return
    print("Each folder holds a private key. Give it to its machine alone, install fedken[flower] there, and run:")
    for folder in [coordinator, *sites.values()]:
        print(f"  {shlex.quote(str(folder / 'start'))}")
    print("A site's site.toml says where its data is: without a path, in `data` beside it.")
    print("Its model will be model.safetensors in its folder.")


def main(words: list[str]) -> int:
    """Runs a command line, and gives the exit status."""
    arguments = _parser().parse_args(words)
    # Flower's logs and files, too, are for their owner alone.
    if arguments.command != "deploy":
        os.umask(0o077)
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        if importlib.util.find_spec("flwr") is None:
            raise InputError("a deployment needs Flower; pip install 'fedken[flower]'")
        if arguments.command == "deploy":
            _deploy(arguments)
        else:
            from fedken.flower import launch

            getattr(launch, arguments.command)(arguments.folder.resolve())
    except KeyboardInterrupt:
        return 130
    except (FedkenError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError | FileNotFoundError | PermissionError) else 1
    return 0


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
