"""Keeps the benchmarks working. The peers are not installed for it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.compare import isolation
from tests.compare.cache import PromptCache


def run(*arguments, path=os.environ["PATH"]):
    options = {"cwd": Path(__file__).parents[1], "env": {"PATH": path}, "capture_output": True, "text": True}
    return subprocess.run([sys.executable, "-m", *arguments], **options)


def test_the_table_has_each_bots_figure_and_the_caveat():
    if obstacle := isolation.obstacle():
        pytest.skip(obstacle)
    ran = run("tests.compare", "--bots", "agentbot", "bare", "--rows", "shell_step")
    assert ran.returncode == 0, ran.stderr
    titles, _, row = (line.strip("| ").split(" | ") for line in ran.stdout.splitlines()[:3])
    assert titles == ["agentbot", "bare libraries", "agentbot ÷ bare"]
    ours, bare, ratio = map(float, row[1:])
    assert row[0].startswith("One shell step") and ratio == pytest.approx(ours / bare, rel=0.03)
    assert "deliberate batching" in ran.stdout


def test_without_a_namespace_nothing_is_installed_or_started(tmp_path):
    (tmp_path / "unshare").write_text("#!/bin/sh\necho Operation not permitted >&2; exit 1")
    (tmp_path / "unshare").chmod(0o755)
    ran = run("tests.compare", "--venvs", tmp_path / "peers", path=str(tmp_path))
    assert ran.returncode == 1 and "none can be made here: Operation not permitted" in ran.stderr
    assert not (tmp_path / "peers").exists()


def test_the_cache_is_written_once_renewed_by_a_read_and_expires():
    body = {"model": "claude-sonnet", "messages": [{"role": "user", "content": "word" * 2000}]}
    plain, cache = PromptCache().charge(body, now=0), PromptCache()
    prices = [cache.charge(body | {"cache_control": {"type": "ephemeral"}}, now) / plain for now in (0, 200, 400, 800)]
    assert prices == pytest.approx([1.25, 0.1, 0.1, 1.25])


def test_the_scenarios_load():
    assert "undo_and_resume" in run("tests.bench", "--help").stdout
