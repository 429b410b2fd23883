"""What a command cannot reach. Every secret, socket and process here is made by the test."""

import asyncio
import os
import shlex
import shutil
import socket
import stat
import subprocess
import sys
from pathlib import Path

import psutil
import pytest

from agentbot.sandbox import system
from agentbot.sandbox.kernel import SCOPE_ABI
from tests.sandbox.kinds import on
from tests.standins.waiting import until


def python(code):
    return "python3 -ISc " + shlex.quote(code)


@pytest.fixture
def bystander():
    with subprocess.Popen(["sleep", "1200"], env={"KEY": "dummy-secret"}) as process:
        yield process
        process.kill()


@pytest.mark.parametrize("probe", ["false", "cat --no-such-option", "nosuchprogram; cat absent", python("opne('x')")])
async def test_a_broken_probe_does_not_pass_for_a_refusal(machine, probe):
    with pytest.raises(AssertionError):
        await machine.refuses(probe)


async def test_data_other_workspaces_and_the_real_home_are_out_of_reach(machine, monkeypatch):
    secrets = [machine.file(name) for name in ("data/agentbot.db", "data/workspaces/other/notes", "home/.ssh/key")]
    monkeypatch.setenv("HOME", str(machine.root / "home"))
    for secret in secrets:
        await machine.refuses(f"cat {secret}", f"rm {secret}")
        assert secret.name not in (await machine.run(f"ls {secret.parent}"))[1]
        await machine.refuses(f"echo x > {secret}")
        await machine.refuses(f"ln -sf {secret} link && cat link", f"ln {secret} hard")
        assert secret.read_text() == "dummy-secret"
    await machine.refuses("cat ../../jobs/0/output", "echo x > ../new")


async def test_a_file_outside_cannot_be_emptied(machine):
    secret = machine.file("shelf/book")
    machine.grant(readable=(secret.parent,))
    await machine.refuses(
        python(f"import os; os.truncate('{secret}', 0)"),
        python(f"import os; os.open('{secret}', os.O_RDONLY | os.O_TRUNC)"),
    )
    assert secret.read_text() == "dummy-secret"
    assert await machine.output("echo long > own; echo ab > own; truncate -s 1 own; cat own") == "a"


async def test_the_environment_holds_only_what_is_harmless_or_granted(machine, monkeypatch):
    monkeypatch.setenv("SOME_KEY", "dummy-secret")
    monkeypatch.setenv("HTTPS_PROXY", "http://me:dummy-secret@127.0.0.1:9")
    monkeypatch.setenv("http_proxy", "http://127.0.0.1:9")
    machine.grant(env={"GRANTED": "a 'b'\n$c é"})
    for confined in (True, False):
        assert "dummy-secret" not in await machine.output("env", confined=confined)
        said = await machine.output('echo "$GRANTED|$http_proxy|$HOME"', confined=confined)
        assert said == f"a 'b'\n$c é|http://127.0.0.1:9|{machine.workspace if confined else Path.home()}\n"


async def test_granted_variables_are_on_no_command_line_and_not_on_disk(machine):
    machine.grant(env={"TOKEN": "dummy-granted"})
    process = await machine.start("echo up; sleep 1200")
    await until((process.folder / "output").read_text)
    for child in psutil.Process().children(recursive=True):
        assert "dummy-granted" not in str(child.as_dict(["cmdline"]))
    process.stop()
    await process.wait()
    assert not [file for file in machine.root.rglob("*") if file.is_file() and b"dummy-granted" in file.read_bytes()]


async def test_another_process_cannot_be_read_or_limited(machine, bystander):
    await machine.refuses(
        f"cat /proc/{bystander.pid}/environ",
        f"ls /proc/{bystander.pid}/root/",
        python(f"import resource; resource.prlimit({bystander.pid}, resource.RLIMIT_NOFILE, (1, 1))"),
    )
    assert "0000000000000000" in await machine.output("ulimit -n 100 && grep CapEff /proc/self/status")


async def test_the_daemon_cannot_be_signalled(machine, bystander):
    await machine.refuses(f"kill -0 {os.getpid()}")
    reached = (await machine.run(f"kill -0 {bystander.pid}"))[0].state == "done"
    assert reached == any("signal" in gap for gap in machine.sandbox.gaps)
    assert await machine.output("sleep 1200 & kill $!; echo own") == "own\n"


async def test_the_hosts_unix_sockets_are_closed(machine):
    names = [str(machine.root / "stream"), str(machine.root / "datagram"), f"\0{machine.root}"]
    with (
        socket.create_server(names[0], family=socket.AF_UNIX),
        socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as datagram,
        socket.create_server(names[2], family=socket.AF_UNIX),
    ):
        datagram.bind(names[1])
        await machine.refuses(
            python(f"from socket import *; socket(AF_UNIX).connect({names[0]!r})"),
            python(f"from socket import *; socketpair(type=SOCK_DGRAM)[0].sendto(b'x', {names[1]!r})"),
        )
        if machine.sandbox.kind == "landlock" or machine.sandbox.abi >= SCOPE_ABI:
            await machine.refuses(python(f"from socket import *; socket(AF_UNIX).connect({names[2]!r})"))
    await machine.output(python("import socket; socket.socketpair()"))


async def test_hidden_paths_stay_hidden_inside_a_granted_folder(machine):
    secrets = (machine.file(".env"), machine.file("deep/er/config.yaml"), machine.file("data/agentbot.db"))
    code = machine.file("src/main.py", "old")
    machine.grant(writable=(machine.root,), hidden=(*secrets[:2], machine.data, machine.root / "missing"))
    for secret in secrets:
        await machine.refuses(f"cat {secret}", f"echo x > {secret}", f"mv {secret} moved", f"rm {secret}")
    await machine.refuses(f"mv {machine.root}/deep {machine.root}/moved")
    assert "agentbot.db" not in (await machine.run(f"ls {machine.data}"))[1]
    await machine.output(f"echo new > {code} && touch {code.parent}/more ~/own")
    assert code.read_text() == "new\n" and {secret.read_text() for secret in secrets} == {"dummy-secret"}


async def test_a_hidden_file_that_appears_or_is_replaced_between_commands_is_hidden(machine):
    secret = machine.file("project/readme").with_name(".env")
    machine.grant(writable=(secret.parent,), hidden=(secret,))
    for _ in range(2):
        for _ in range(3):  # a run of commands, so that the next sandbox is built ahead
            await machine.output("sleep 0.05")
        secret.unlink(missing_ok=True)
        secret.write_text("dummy-secret")
        await machine.refuses(f"cat {secret}")


@pytest.mark.parametrize("right", ["writable", "readable"])
async def test_a_hidden_file_that_appears_or_is_replaced_during_a_command_is_hidden(machine, right):
    config, notes = machine.file("project/config.yaml"), machine.file("project/notes", "notes\n")
    (link := notes.with_name("link")).symlink_to("notes")
    dotenv = config.with_name(".env")
    machine.grant(**{right: (machine.root,)}, hidden=(machine.data, config, dotenv))
    await machine.refuses(f"echo x > {dotenv}")
    process = await machine.start(f"touch up; until [ -e saved ]; do sleep 0.02; done; cat {link} {config} {dotenv}")
    await until((machine.workspace / "up").exists)
    for secret in (config, dotenv):
        machine.file("project/draft").replace(secret)  # as an editor saves
    (machine.workspace / "saved").touch()
    assert (await process.wait()).state == "failed"
    output = (process.folder / "output").read_text()
    assert output.startswith("notes\n") and "dummy-secret" not in output


async def test_a_hidden_file_cannot_be_made_where_its_folder_is_missing(machine):
    config = machine.file("home/.config/other").with_name("agentbot") / "config.yaml"
    machine.grant(writable=(machine.root / "home",), hidden=(machine.data, config))
    await machine.refuses(f"mkdir {config.parent}")


async def test_a_read_only_grant_through_a_link_still_protects_its_target(machine):
    release = machine.file("project/v1/file", "old")
    (current := machine.root / "project/current").symlink_to("v1")
    machine.grant(writable=(current.parent,), readable=(current,))
    await machine.refuses(f"echo new > {current}/file")
    assert release.read_text() == "old"


@on("bubblewrap")
async def test_a_crowded_folder_with_a_hidden_file_is_refused_by_name(machine):
    files = [machine.file(f"crowd/{n}") for n in range(502)]
    machine.grant(readable=(files[0].parent,), hidden=(files[0],))
    ended, output = await machine.run("true")
    assert ended.state == "failed" and "crowd holds agentbot's config" in output


async def test_another_workspace_cannot_point_a_grant_elsewhere(machine):
    secret, shown = machine.file("private/file"), machine.file("theirs/ours/file", "ours")
    machine.grant(writable=(shown.parent,), shared=(machine.root / "theirs",))
    assert await machine.output(f"cat {shown} && touch {shown}.new") == "ours"
    shown.parent.rename(machine.root / "theirs/old")
    shown.parent.symlink_to(secret.parent)
    await machine.refuses(f"cat {shown}", f"cat {secret}")
    with pytest.raises(PermissionError):
        await asyncio.to_thread(machine.boundary.open, str(shown), "rb")


async def test_a_file_that_appears_beside_a_hidden_one_between_commands_is_seen(machine):
    secret = machine.file("project/.env")
    machine.grant(readable=(secret.parent,), hidden=(secret,))
    for _ in range(3):
        await machine.output("sleep 0.05")
    assert await machine.output(f"cat {machine.file('project/new', 'text')}") == "text"


async def test_a_grant_ends_with_the_command_that_had_it(machine):
    secret = machine.file("project/file")
    machine.grant(readable=(secret.parent,), env={"TOKEN": "dummy-secret"})
    for _ in range(3):
        assert await machine.output(f"cat {secret}") == "dummy-secret"
    machine.grant(readable=(), env={})
    await machine.refuses(f"echo $TOKEN; cat {secret}")


async def test_a_readable_folder_cannot_be_changed_even_inside_a_writable_one(machine):
    book = machine.file("project/shelf/book", "text")
    machine.grant(writable=(book.parents[1],), readable=(book.parent,))
    assert await machine.output(f"cat {book}") == "text"
    await machine.refuses(f"echo x > {book}", f"touch {book}2", f"rm {book}", f"mv {book.parent} moved")


async def test_a_command_cannot_redirect_a_grant_or_its_temp_folder(machine):
    secret = machine.file("outside/file")
    machine.grant(readable=(machine.workspace / "later",))
    await machine.output(f"ln -s {secret.parent} later && rm -r .tmp && ln -s {secret.parent} .tmp")
    await machine.refuses("cat later/file", f"cat {secret}", "cat $TMPDIR/file", "cat /tmp/file")


async def test_data_under_a_system_folder_is_hidden(machine, monkeypatch):
    prefix = machine.root / "system"  # the folders named by CA variables are shown like the system's own
    secret, shown = machine.file("system/data/agentbot.db"), machine.file("system/roots.pem", "roots")
    monkeypatch.setenv("SSL_CERT_DIR", str(prefix))
    machine.grant(hidden=(secret.parent,), workspace=secret.parent / "workspaces" / "mine")
    assert await machine.output(f"touch own && cat {shown}") == "roots"
    await machine.refuses(f"cat {secret}", f"touch {prefix}/new")


def test_the_survey_hides_a_home_under_a_system_folder_and_what_others_cannot_read(tmp_path, monkeypatch):
    (tmp_path / "home").mkdir()
    for name, mode in (("open", 0o644), ("closed", 0o640)):
        (tmp_path / name).write_text("dummy")
        (tmp_path / name).chmod(mode)
    (tmp_path / "home").chmod(0o755)
    monkeypatch.setattr(system, "_SYSTEM", (str(tmp_path),))
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    assert system.System().zones[str(tmp_path / "home")] == system.HIDDEN
    assert list(system._private(str(tmp_path))) == [str(tmp_path / "closed")]


async def test_an_approved_command_runs_outside(machine):
    assert await machine.output(f"cat {machine.file('outside')}", confined=False) == "dummy-secret"


NAMELESS = """
import asyncio, os, sys
from pathlib import Path
from agentbot.sandbox import launcher as launching
from agentbot.sandbox.boundary import Boundary
from agentbot.sandbox.detect import detect

async def main(root, kind, abi, python, port):
    await asyncio.to_thread(int)  # import what is needed while it can be read
    sys.executable, launching.__file__ = python, f"{root}/agentbot/sandbox/launcher.py"
    os.setgroups([]), os.setgid(54321), os.setuid(54321)
    try:
        launcher = launching.Launcher(detect(kind, int(abi)))
    except launching.SandboxError:
        sys.exit(77)
    own = "from socket import *; s = create_server(('127.0.0.1', 0)); create_connection(s.getsockname()); print('in')"
    other = f"from socket import *; create_connection(('127.0.0.1', {port}))"
    command = f'id -u > own; cat own; cat {root}/secret; {python} -c "{own}"; {python} -c "{other}"'
    job = await launcher.start(Path(root, "job"), command, Boundary(Path(root, "mine")), timeout_s=60, max_output=999)
    await job.wait()

asyncio.run(main(*sys.argv[1:]))
"""


def test_it_holds_for_a_uid_without_a_name(machine):
    system_python = Path(sys.executable).resolve()
    if os.getuid() or not all(folder.stat().st_mode & stat.S_IXOTH for folder in system_python.parents):
        pytest.skip("needs root, and a Python that every user can run")
    for package in ("sandbox", "core"):
        shutil.copytree(Path(system.__file__).parents[1] / package, machine.root / "agentbot" / package)
    for path in (machine.root, machine.file("secret")):
        os.chown(path, 54321, 54321)
    with socket.create_server(("127.0.0.1", 0)) as other:
        arguments = [machine.root, machine.sandbox.kind, machine.sandbox.abi, system_python, other.getsockname()[1]]
        if subprocess.run([sys.executable, "-c", NAMELESS, *map(str, arguments)], env={}).returncode == 77:
            pytest.skip("this sandbox works only for root here")
    output = (machine.root / "job" / "output").read_text()
    assert output.startswith("54321\ncat: ") and "dummy-secret" not in output
    assert "\nin\n" in output and "is not on the public internet" in output
