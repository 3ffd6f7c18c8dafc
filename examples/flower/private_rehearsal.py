"""What `rehearse --private` runs. Give it a folder to keep the deployment and its logs."""

import json
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

from rehearsal import free_address, started, write_sites

CLASSES = {site: [0, 1, 7, 8] for site in ["east", "north", "south", "west", "unlucky"]}
SETTINGS = [
    "algorithm.name=gaussian",
    "data.image_size=6",
    "data.classes=0,1,7,8",
    "privacy.secure_sum=true",
    "privacy.epsilon=8",
    "deployment.timeout=15",
]


def command(*words: object) -> Any:
    return json.loads(subprocess.check_output([sys.executable, "-m", "fedken", *map(str, words), "--json"]))


def set_up(folder: Path) -> None:
    """No private key leaves the folder that it was made in."""
    write_sites(folder / "data", CLASSES)
    address = f"--address={free_address()}"
    keys = [command("keys", f"{site}={folder}/data/{site}.npz", address, f"--out={folder / site}") for site in CLASSES]
    words = [f"--keys={each['public']}" for each in keys] + [f"--set={setting}" for setting in SETTINGS]
    command("deploy", *words, address, f"--out={folder / 'deployment'}")
    # People would read this to each other.
    fingerprint = command("status", folder / "deployment/coordinator")["fingerprint"]
    for site in CLASSES:
        shutil.copytree(folder / "deployment/invitation", folder / site, dirs_exist_ok=True)
        about = folder / site / "site.toml"
        about.write_text(about.read_text().replace('approved = ""', f'approved = "{fingerprint}"'))


def rehearse(folder: Path) -> bool:
    set_up(folder)
    with started([folder / "deployment/coordinator", *(folder / site for site in CLASSES)]) as processes:
        step, deadline = folder / "deployment/coordinator/run/.step.json", time.monotonic() + 600
        while not (step.exists() and json.loads(step.read_text())["step"] == "the step `statistics`"):
            if processes[0].poll() is not None or time.monotonic() > deadline:
                return False
            time.sleep(0.02)
        print("killing the site unlucky between sharing its secrets and sending its masked sums", flush=True)
        processes[-1].kill()
        if processes[0].wait(timeout=900) != 0:
            return False

    finished = [site for site in CLASSES if (folder / site / "model.safetensors").exists()]
    for site in finished:
        summary = json.loads((folder / site / "summary.json").read_text())
        print(f"{site}: accuracy {summary['accuracy']:.1%}; {summary['notes'][-1]}")
    return finished == list(CLASSES)[:-1]


if __name__ == "__main__":
    with tempfile.TemporaryDirectory(prefix="fedken-rehearsal-") as scratch:
        sys.exit(0 if rehearse(Path(sys.argv[1] if len(sys.argv) > 1 else scratch).resolve()) else 1)
