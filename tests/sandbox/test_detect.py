import sys

import pytest

from agentbot.sandbox import SandboxError, kernel
from agentbot.sandbox.detect import detect


def test_what_an_old_landlock_leaves_open_is_named(sandbox):
    old = sandbox.abi < kernel.SCOPE_ABI
    assert any("signal" in gap or "abstract" in gap for gap in sandbox.gaps) == old


def test_no_sandbox_is_a_gap_and_a_missing_one_is_an_error():
    assert detect("none").kind == "none" and "secrets" in detect("none").gaps[0]
    with pytest.raises(SandboxError, match="set the sandbox to auto"):
        detect("landlock", abi=0)


@pytest.mark.skipif(sys.platform != "linux", reason="bubblewrap is for Linux")
def test_a_bubblewrap_that_fails_is_explained_in_one_line_or_passed_over(tmp_path, monkeypatch):
    (tmp_path / "bwrap").write_text("#!/bin/sh\necho 'No permissions\nto create a namespace' >&2; exit 1")
    (tmp_path / "bwrap").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(SandboxError, match="No permissions to create a namespace"):
        detect("bubblewrap")
    assert detect().kind == ("landlock" if kernel.landlock_abi() else "none")
    assert detect(abi=0).kind == "none"
