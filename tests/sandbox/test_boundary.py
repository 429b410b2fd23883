import os
import resource
from contextlib import suppress

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from agentbot.sandbox.boundary import Boundary


@pytest.fixture
def boundary(tmp_path):
    for name in ("data/db", "data/workspaces/other/notes", "outside/file", "project/.env"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text("dummy-secret")
    (tmp_path / "shelf").mkdir()
    (tmp_path / "shelf/book").write_text("book")
    hidden = (tmp_path / "data", tmp_path / "project/.env", tmp_path / "project/config.yaml")
    return Boundary(tmp_path / "data/workspaces/mine", (tmp_path / "project",), (tmp_path / "shelf",), hidden)


def read(boundary, path):
    with boundary.open(str(path), "rb") as file:
        return file.read()


def test_relative_paths_and_the_tilde_mean_the_workspace(boundary):
    assert boundary.listdir("") == []
    for data in (b"longer", b"text"):
        with boundary.open("a/b/c", "wb") as file:
            file.write(data)
    boundary.replace("~x", b"")
    assert read(boundary, "~/a/b/c") == read(boundary, boundary.workspace / "a/../a/b/c") == b"text"
    assert boundary.listdir("~") == ["a/", "~x"]
    with pytest.raises(FileExistsError, match="a/b/c"):
        boundary.open("a/b/c", "xb")


def test_grants_give_what_they_say(boundary, tmp_path):
    boundary.replace(f"{tmp_path}/project/new/file", b"new")
    (boundary.workspace / "link").symlink_to(tmp_path / "shelf")
    assert read(boundary, tmp_path / "project/new/file") == b"new" and read(boundary, "link/book") == b"book"
    with pytest.raises(PermissionError, match="reading only"):
        boundary.open("link/book", "wb")


@pytest.mark.parametrize("name", ["data/db", "data/workspaces/other/notes", "outside/file", "project/.env"])
def test_everything_else_is_refused_by_any_name(boundary, tmp_path, name):
    boundary.listdir(".")
    (boundary.workspace / "link").symlink_to(tmp_path / name)
    for path in (str(tmp_path / name), f"../../../{name}", "link"):
        for attempt in (read, Boundary.listdir, lambda b, p: b.open(p, "wb"), lambda b, p: b.replace(p, b"")):
            with pytest.raises(PermissionError, match="Outside the workspace"):
                attempt(boundary, path)
    assert (tmp_path / name).read_text() == "dummy-secret"


def test_a_hidden_file_cannot_be_made_or_read_by_a_second_name(boundary, tmp_path):
    os.link(tmp_path / "project/.env", tmp_path / "project/alias")
    with pytest.raises(PermissionError):
        read(boundary, tmp_path / "project/alias")
    with pytest.raises(PermissionError):
        boundary.open(f"{tmp_path}/project/config.yaml", "xb")


@pytest.mark.parametrize(("swapped", "target"), [("sub", "outside"), ("sub/file", "outside/file")])
def test_a_link_swapped_in_after_the_check_is_not_followed(boundary, tmp_path, monkeypatch, swapped, target):
    boundary.replace("sub/file", b"mine")
    resolve = os.path.realpath

    def resolve_then_swap(path):
        real = resolve(path)
        if real.endswith("sub/file"):
            (boundary.workspace / swapped).rename(boundary.workspace / "old")
            (boundary.workspace / swapped).symlink_to(tmp_path / target)
        return real

    monkeypatch.setattr(os.path, "realpath", resolve_then_swap)
    with pytest.raises(OSError, match=r"Not a directory|symbolic links"):
        read(boundary, "sub/file")


@pytest.mark.parametrize("mode", ["rb", "wb"])
def test_only_regular_files_open(boundary, mode):
    boundary.replace("folder/file", b"")
    os.mkfifo(boundary.workspace / "fifo")
    for path, cause in (("fifo", "Not a regular file"), ("folder", "Is a directory"), ("a\0", "Not a valid path")):
        with pytest.raises(OSError, match=cause):
            boundary.open(path, mode)


def test_replace_keeps_the_mode_and_a_failed_write_keeps_the_old_file(boundary):
    boundary.replace("script", b"first")
    (boundary.workspace / "script").chmod(0o751)
    boundary.replace("script", b"second")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (10, limits[1]))
    try:
        with pytest.raises(OSError, match="too large"):
            boundary.replace("script", b"x" * 100)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert read(boundary, "script") == b"second" and boundary.listdir(".") == ["script"]
    assert (boundary.workspace / "script").stat().st_mode & 0o777 == 0o751


STEPS = st.sampled_from(["..", "..", ".", "", "~", "up", "loop", "out", "other", "notes", "db", "file", "new"])


@settings(suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=300)
@given(steps=st.lists(STEPS, max_size=6))
def test_no_path_leads_out(boundary, tmp_path, steps):
    boundary.listdir(".")
    for name, target in (("up", ".."), ("loop", "loop"), ("out", tmp_path / "outside")):
        with suppress(FileExistsError):
            (boundary.workspace / name).symlink_to(target)

    def outside():
        paths = (path for path in tmp_path.rglob("*") if not path.is_relative_to(boundary.workspace))
        return {path: path.is_file() and path.read_bytes() for path in paths}

    before, path = outside(), "./" + "/".join(steps)
    with suppress(OSError):
        assert read(boundary, path) != b"dummy-secret"
    with suppress(OSError):
        boundary.open(path, "wb").close()
    assert outside() == before
