"""Installs what the project itself does not depend on: each list of pins in this folder gets a venv of its own."""

import shutil
import subprocess
import sys
from pathlib import Path

OLDER_PYTHONS = {"hermes": ("python3.13", "python3.12", "python3.11")}  # it declares that it needs one of these


def python_for(name):
    wanted = OLDER_PYTHONS.get(name, [sys.executable])
    for python in filter(None, map(shutil.which, wanted)):
        if not subprocess.run([python, "-V"], capture_output=True).returncode:  # a version manager's shim may refuse
            return python
    sys.exit(f"{name} needs one of {', '.join(wanted)} on the PATH; --bots can leave a peer out")


def install(folder, name):
    """Wheels only, so that nothing of a peer runs while there is a network."""
    pins, venv = Path(__file__).with_name(f"{name}.txt"), folder / name
    stamp = venv / "installed.txt"
    if stamp.exists() and stamp.read_text() == pins.read_text():
        return
    print(f"Installing {name} into {venv}. This takes a minute or two, once.", file=sys.stderr)
    subprocess.run([python_for(name), "-m", "venv", "--clear", "--without-pip", venv], check=True)
    pip = [sys.executable, "-m", "pip", "--python", venv, "install", "--quiet", "--disable-pip-version-check"]
    if subprocess.run([*pip, "--no-deps", "--only-binary=:all:", "--requirement", pins]).returncode:
        sys.exit(f"{name} could not be installed; --bots can leave a peer out")
    stamp.write_text(pins.read_text())


def packages(folder, name):
    return next((folder / name).glob("lib/*/site-packages"))
