"""What people do with a shell must work inside the sandbox."""

import asyncio
import base64
import http.server
import os
import shutil
import ssl
import subprocess
import sys
import threading
import zipfile
from pathlib import Path

import pytest

from agentbot.sandbox import helpers
from agentbot.sandbox.network.rule import Reach


async def test_a_venv_can_be_made_and_a_wheel_installed_for_later_commands(machine):
    machine.workspace.mkdir(parents=True)
    with zipfile.ZipFile(machine.workspace / "greet-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("greet.py", "def main(): print('hello')")
        wheel.writestr("greet-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: greet\nVersion: 1\n")
        wheel.writestr("greet-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n")
        wheel.writestr("greet-1.dist-info/entry_points.txt", "[console_scripts]\ngreet = greet:main\n")
        wheel.writestr("greet-1.dist-info/RECORD", "")
    await machine.output("python3 -m venv env && env/bin/pip --isolated install --no-index greet-*.whl")
    assert await machine.output("env/bin/greet") == "hello\n"


def test_python_gets_its_usual_name_when_it_has_another(tmp_path):
    helpers.provide(folder := str(tmp_path / "it's"), "/nowhere", sys.executable)
    assert subprocess.check_output([f"{folder}/python3", "-c", "print(6 * 7)"]) == b"42\n"


async def test_a_granted_project_can_be_worked_on_under_the_name_it_was_granted_by(machine):
    project = machine.file("disk/project/a.txt", "old").parent
    (link := machine.root / "project").symlink_to(project)
    machine.grant(writable=(link, machine.root / "not-there"))
    await machine.output(f"cd {link} && sed -i s/old/new/ a.txt && mkdir sub && mv a.txt sub && cp sub/a.txt ~")
    assert (project / "sub/a.txt").read_text() == (machine.workspace / "a.txt").read_text() == "new"


async def test_temporary_files_are_private_and_last_between_commands(machine):
    made = (await machine.output("mktemp")).strip()
    assert Path(made).parent == machine.workspace / ".tmp"
    if machine.sandbox.kind == "bubblewrap":
        await machine.output("echo kept > /tmp/note")
        assert await machine.output("cat /tmp/note") == (machine.workspace / ".tmp/note").read_text() == "kept\n"


async def test_a_workspace_may_lie_under_tmp(machine, tmp_path):
    machine.grant(workspace=tmp_path / "workspaces" / "é space", hidden=(tmp_path,))
    assert await machine.output("mktemp >/dev/null && pwd") == f"{tmp_path}/workspaces/é space\n"


async def test_tmp_is_the_same_for_commands_and_file_tools_wherever_the_folders_lie(machine, tmp_path):
    if machine.sandbox.kind != "bubblewrap":
        pytest.skip("Landlock can only close /tmp")

    def read(path):
        with machine.boundary.open(path, "rb") as file:
            return file.read().decode()

    (project := tmp_path / "it's").mkdir()
    (project / ".env").write_text("dummy-secret")
    (project / "note").touch()
    for workspace in (machine.workspace, tmp_path / "data/mine"):
        machine.grant(workspace=workspace, writable=(project,), hidden=(tmp_path / "data", project / ".env"))
        await machine.output("rm -f $TMPDIR/*")
        await machine.output(f'echo 1 > /tmp/chart && ln -s /tmp/chart link && echo 2 > "{project}/note"')
        paths = (await machine.output(f'realpath link "{project}/note"')).splitlines()
        seen = [await asyncio.to_thread(read, path) for path in ("/tmp/chart", "link", "$TMPDIR/chart", *paths)]
        assert seen == ["1\n"] * 4 + ["2\n"]
        assert await machine.output("cat /tmp/chart") == "1\n"
        await machine.refuses(f'grep secret "{project}/.env"')


async def test_everyday_shell_and_python_features_work(machine):
    command = """
        set -eo pipefail
        cat <(echo one) - <<< two
        echo three > /dev/stderr
        head -c 4 /dev/urandom > /dev/null
        (yes || true) | head -1
        python3 -c 'import asyncio, multiprocessing as m; m.Lock(); asyncio.run(asyncio.sleep(0))'
    """
    assert await machine.output(command) == "one\ntwo\nthree\ny\n"


@pytest.mark.parametrize("choice", ["pass", "m.set_start_method('spawn')"])
async def test_python_can_start_a_pool_of_workers(machine, choice):
    code = f"import multiprocessing as m; {choice}; pool = m.Pool(1); print(pool.map(abs, [-7])); pool.terminate()"
    assert await machine.output(f'python3 -c "{code}"') == "[7]\n"


async def test_python_starts_as_it_does_outside(machine):
    command = """
        mkdir site && echo 'print("customised")' > site/sitecustomize.py
        PYTHONPATH=$PYTHONPATH:site python3 -c 'import sys; print("multiprocessing" in sys.modules)'
    """
    assert await machine.output(command) == "customised\nFalse\n"


async def test_tls_roots_and_name_service_are_readable(machine, monkeypatch):
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(machine.file("company/roots.pem", "company roots")))
    files = [file for file in ("/etc/resolv.conf", ssl.get_default_verify_paths().cafile) if file]
    await machine.output(f"cat /dev/null {' '.join(filter(os.path.exists, files))} > /dev/null")
    await machine.output("""python3 -c 'import socket; socket.getaddrinfo("localhost", 80)'""")
    assert await machine.output("cat $REQUESTS_CA_BUNDLE") == "company roots"


class GitHandler(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        if self.headers.get("Authorization") != "Basic " + base64.b64encode(b"bot:dummy-token").decode():
            self.wfile.write(b"HTTP/1.0 401 Unauthorized\r\nWWW-Authenticate: Basic\r\n\r\n")
            return
        path, _, query = self.path.partition("?")
        env = {"GIT_PROJECT_ROOT": self.server.root, "GIT_HTTP_EXPORT_ALL": "1", "REMOTE_USER": "bot"}
        env |= {"PATH_INFO": path, "QUERY_STRING": query, "REQUEST_METHOD": self.command}
        env |= {"CONTENT_TYPE": self.headers.get("Content-Type", ""), "PATH": os.environ["PATH"]}
        self.wfile.write(b"HTTP/1.0 200 OK\r\n" + subprocess.check_output(["git", "http-backend"], input=body, env=env))

    do_POST = do_GET


@pytest.fixture
def git_server(tmp_path):
    if not shutil.which("git"):
        pytest.skip("git is not installed")
    subprocess.run(["git", "init", "-q", "--bare", tmp_path / "repo"], check=True)
    with http.server.HTTPServer(("127.0.0.1", 0), GitHandler) as server:
        server.root = tmp_path
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


async def test_a_repository_can_be_cloned_and_pushed_with_a_granted_token(machine, git_server):
    address = f"127.0.0.1:{git_server.server_port}/repo"
    machine.grant(reach=Reach(granted=[address.removesuffix("/repo")]))
    assert (await machine.run(f"git clone http://{address}"))[0].state == "failed"
    machine.grant(env={"TOKEN": "dummy-token"})
    await machine.output(
        f"git clone http://bot:$TOKEN@{address} && cd repo && echo hi > a && git add a && git commit -m Pushed"
        " && git push origin HEAD:refs/heads/work"
    )
    assert b"Pushed" in subprocess.check_output(["git", "-C", git_server.root / "repo", "log", "work"])


async def test_git_has_an_author_until_the_workspace_names_one(machine):
    commit = "git commit -q --allow-empty -m x && git log -1 --format=%an"
    assert await machine.output(f"git init -qb main . && {commit}") == "agentbot\n"
    assert await machine.output(f"git config --global user.name Ada && {commit}") == "Ada\n"


@pytest.mark.skipif(not shutil.which("ssh"), reason="ssh is not installed")
async def test_ssh_uses_the_workspaces_folder(machine):
    machine.file("data/workspaces/mine/.ssh/config", "Host box\nHostName 127.0.0.1\nIdentityFile ~/.ssh/special")
    said = (await machine.output("ssh -G box")).replace("${HOME}", str(machine.workspace))
    assert "hostname 127.0.0.1\n" in said and f"userknownhostsfile {machine.workspace}/.ssh/known_hosts\n" in said
    assert all(f"identityfile {machine.workspace}/.ssh/{key}\n" in said for key in ("special", "id_ed25519"))
