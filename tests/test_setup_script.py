"""scripts/setup, with a Python that only records how it is called."""

import os
import shutil
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]


@pytest.fixture
def checkout(tmp_path):
    (tmp_path / "scripts").mkdir()
    for name in ("scripts/setup", "requirements.txt", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path / name)
    python = tmp_path / ".venv/bin/python"
    python.parent.mkdir(parents=True)
    python.write_text('#!/bin/sh\necho "$@" >>calls\n')
    python.chmod(0o755)
    return tmp_path


def installs(checkout):
    (checkout / "calls").write_text("")
    subprocess.run([checkout / "scripts/setup"], check=True, capture_output=True)
    return "pip install" in (checkout / "calls").read_text()


def test_it_installs_only_once(checkout):
    assert installs(checkout)
    assert not installs(checkout)


def test_a_venv_of_an_older_python_is_made_anew(checkout):
    (checkout / ".venv/bin/python").write_text('#!/bin/sh\n[ "$1" != -c ]\n')
    (newer := checkout / "newer").write_text('#!/bin/sh\necho "$@" >>calls\n')
    newer.chmod(0o755)
    env = {"PATH": os.defpath, "PYTHON": str(newer)}
    ran = subprocess.run([checkout / "scripts/setup"], check=True, capture_output=True, text=True, env=env)
    assert "-m venv --clear .venv" in (checkout / "calls").read_text()
    assert "Install your extras again" in ran.stderr


def test_it_links_the_checkout_again_after_an_extra_put_a_copy_in_its_place(checkout):
    installs(checkout)
    copy = checkout / ".venv/lib/python3.14/site-packages/agentbot"
    copy.mkdir(parents=True)
    (copy / "__init__.py").touch()
    assert installs(checkout)
