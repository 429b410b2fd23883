"""The peers have no sandbox and know addresses of their own, so all runs where loopback is the only network."""

import os
import subprocess
import sys

import psutil

# The shell stays as process 1 and reaps orphans. When it ends, so does every process of the run.
_NAMESPACES = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--mount-proc", "--kill-child"]
_ENTER = [*_NAMESPACES, "sh", "-c", 'ip link set lo up && "$@"; exit $?', "sh"]


def _environment():
    """No key, token or proxy is inherited."""
    return {"PATH": f"{os.environ['PATH']}:/usr/sbin:/sbin", "LANG": "C.UTF-8"}


def obstacle():
    """Why no such namespace can be made here, if so."""
    try:
        tried = subprocess.run([*_ENTER, "true"], env=_environment(), capture_output=True, text=True)
    except OSError as why:
        return str(why)
    return tried.stderr.strip() or "unshare failed" if tried.returncode else None


def run_inside(*arguments):
    return subprocess.run([*_ENTER, sys.executable, *arguments], env=_environment()).returncode


def require_inside():
    if ways_out := [name for name, link in psutil.net_if_stats().items() if link.isup and name != "lo"]:
        sys.exit(f"No bot is started while there is a way out, through {', '.join(ways_out)}.")
