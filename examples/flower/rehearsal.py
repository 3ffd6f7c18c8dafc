"""What `rehearse` runs. Give it a folder to keep the deployment and its logs."""

import gzip
import json
import socket
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

import fedken

HERE = Path(__file__).resolve().parent
CLASSES = {"east": [0, 1, 2, 3], "north": [2, 3, 5, 7], "south": [0, 5, 7, 9]}


def write_sites(folder: Path, sites: dict[str, list[int]]) -> None:
    """Deals some of the demo's Fashion-MNIST sample to up to six sites, each with its classes."""
    demo = HERE.parents[1] / "crates/fedken/demo"
    images = np.frombuffer(gzip.decompress((demo / "train-images-idx3-ubyte.gz").read_bytes())[16:], np.uint8)
    labels = np.frombuffer(gzip.decompress((demo / "train-labels-idx1-ubyte.gz").read_bytes())[8:], np.uint8)
    folder.mkdir(parents=True)
    for turn, (site, classes) in enumerate(sites.items()):
        own = np.flatnonzero(np.isin(labels, classes) & (np.arange(len(labels)) % 6 == turn))
        np.savez(folder / f"{site}.npz", x=images.reshape(-1, 28, 28)[own], y=labels[own])


def free_address() -> str:
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return f"127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def started(places: list[Path]) -> Iterator[list[subprocess.Popen[bytes]]]:
    processes = [subprocess.Popen([place / "start"]) for place in places]
    try:
        yield processes
    finally:
        for process in processes:
            process.terminate()
        for process in processes:
            process.wait()


def tensor_bytes(model: Path) -> bytes:
    content = model.read_bytes()
    return content[8 + int.from_bytes(content[:8], "little") :]


def rehearse(folder: Path) -> bool:
    write_sites(folder / "data", CLASSES)
    address = free_address()
    sites = [f"--site={site}={folder}/data/{site}.npz" for site in CLASSES]
    deploy = ["deploy", str(HERE / "settings.toml"), *sites, f"--address={address}", f"--out={folder}/deployment"]
    subprocess.run([sys.executable, "-m", "fedken", *deploy], check=True)

    places = [folder / "deployment/coordinator", *(folder / "deployment/sites" / site for site in CLASSES)]
    with started(places) as processes:
        if processes[0].wait(timeout=900) != 0:
            return False

    simulated = fedken.train(HERE / "settings.toml", folder / "simulated", set={"data.path": folder / "data"})
    all_equal = True
    for site, place, results in zip(CLASSES, places[1:], simulated.summary["clients"], strict=True):
        simulated.model(site).save(folder / f"{site}.safetensors")
        own_hash = json.loads((place / "summary.json").read_text())["clients"][0]["weights_sha256"]
        equal = own_hash == results["weights_sha256"] and tensor_bytes(place / "model.safetensors") == tensor_bytes(
            folder / f"{site}.safetensors"
        )
        print(f"{site}: {own_hash[:16]} {'equals' if equal else 'DIFFERS FROM'} the simulator's weights")
        all_equal &= equal
    return all_equal


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fedken-rehearsal-") as scratch:
        sys.exit(0 if rehearse(Path(sys.argv[1] if len(sys.argv) > 1 else scratch).resolve()) else 1)
