"""Small files that make usual programs feel at home in a workspace."""

import os
import shlex
from contextlib import suppress

from agentbot.sandbox.system import which

GIT_CONFIG = "gitconfig"
# Read as the system's, so that the machine's, the workspace's and a repository's settings all come before it.
_GIT = "[user]\nname = agentbot\nemail = agentbot@localhost\n[include]\npath = /etc/gitconfig\n"
# OpenSSH takes the home folder from the user database, and ignores $HOME.
_SSH = """#!/bin/sh
umask 077
mkdir -p "$HOME/.ssh" && made="$HOME/.ssh/.config-in-use" && {
    [ ! -f "$HOME/.ssh/config" ] || sed 's|~/|${HOME}/|g' "$HOME/.ssh/config"
    printf '\\nHost *\\nUserKnownHostsFile ${HOME}/.ssh/known_hosts\\nStrictHostKeyChecking accept-new\\n'
    printf 'IdentityFile ${HOME}/.ssh/id_%s\\n' ed25519 ecdsa rsa
    echo 'Include /etc/ssh/ssh_config'
} > "$made.$$" && mv -f "$made.$$" "$made"
umask 022
exec PROGRAM -F "$made" "$@"
"""
# From 3.14 on, Python starts workers through a Unix socket. `set_start_method` works only once, so it is left unused.
# The default is changed only on first use, since importing `multiprocessing` would double each program's start.
_PYTHON = """import os, sys
from importlib.machinery import PathFinder

class ForkByDefault:
    @staticmethod
    def find_spec(name, path=None, target=None):
        if name != "multiprocessing.context":
            return None
        spec = PathFinder.find_spec(name, path)
        load = spec.loader.exec_module
        def load_and_change(module):
            load(module)
            module._default_context._default_context = module.ForkContext()
        spec.loader.exec_module = load_and_change
        return spec

if sys.version_info >= (3, 14):
    sys.meta_path.insert(0, ForkByDefault)

# This file hides the installation's own, by which Nix and Homebrew find their packages.
hidden = PathFinder.find_spec(__name__, [folder for folder in sys.path if folder != os.path.dirname(__file__)])
if hidden:
    from importlib.util import module_from_spec
    hidden.loader.exec_module(module_from_spec(hidden))
"""


def provide(folder: str, path: str, python: str) -> None:
    """`folder` goes on the command's PATH, ahead of `path`, and on its PYTHONPATH where Unix sockets are closed."""
    files = {GIT_CONFIG: _GIT, "sitecustomize.py": _PYTHON}
    for name in ("ssh", "scp", "sftp"):
        if program := which(name, path):
            files[name] = _SSH.replace("PROGRAM", shlex.quote(program))
    if not which("python3", path):  # it is installed only as, say, python3.14
        files["python3"] = f'#!/bin/sh\nexec {shlex.quote(python)} "$@"\n'
    with suppress(OSError):  # the disk is full, and a command is needed to clear it
        for name, text in files.items():
            _keep(f"{folder}/{name}", text)


def _keep(path: str, text: str) -> None:
    with suppress(FileNotFoundError), open(path) as file:
        if file.read() == text:
            return
    os.makedirs(os.path.dirname(path), exist_ok=True)
    with open(draft := f"{path}.{os.getpid()}", "w") as file:
        file.write(text)
    os.chmod(draft, 0o755)
    os.replace(draft, path)
