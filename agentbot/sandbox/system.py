"""What a command gets from this machine: the system's folders, a PATH and a few harmless variables."""

import os
import pwd
import stat
import sys
from collections.abc import Iterator
from contextlib import suppress

from agentbot.sandbox.zones import HIDDEN, READ, Zones, right_at, within, zone_of

_SYSTEM = (
    *("/usr", "/bin", "/sbin", "/lib", "/lib32", "/lib64", "/etc", "/opt", "/sys/devices/system/cpu"),
    *("/etc/resolv.conf", "/var/lib/ca-certificates"),  # links lead out of /etc to these
    *("/nix/store", "/run/current-system/sw", "/home/linuxbrew/.linuxbrew"),
)
_PATH = ("/usr/local/sbin", "/usr/local/bin", "/usr/sbin", "/usr/bin", "/sbin", "/bin")
_CERTIFICATES = (
    *("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "GIT_SSL_CAINFO"),
    *("NODE_EXTRA_CA_CERTS", "PIP_CERT", "AWS_CA_BUNDLE", "NIX_SSL_CERT_FILE"),
)
_PROXIES = ("HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY")
_SHARED = (*_CERTIFICATES, *_PROXIES, *map(str.lower, _PROXIES), "LANG", "LC_ALL", "TZ")
_PERSONAL = (  # only for commands outside the sandbox
    *("HOME", "PATH", "TMPDIR", "LD_LIBRARY_PATH", "SSH_AUTH_SOCK", "DISPLAY"),
    *("XDG_RUNTIME_DIR", "DBUS_SESSION_BUS_ADDRESS"),
)


def inherited() -> dict[str, str]:
    """The part of this process's environment that holds no secret."""
    env = {name: os.environ[name] for name in (*_SHARED, *_PERSONAL) if name in os.environ}
    own = f"{sys.prefix}/bin" if sys.prefix != sys.base_prefix else ""  # pip there would change the daemon itself
    path = [folder for folder in env.get("PATH", "").split(":") if folder.startswith("/") and folder != own]
    env["PATH"] = ":".join(dict.fromkeys([*path, *_PATH]))
    return {name: value for name, value in env.items() if not (name.upper() in _PROXIES and "@" in value)}


def which(program: str, path: str) -> str | None:
    candidates = (f"{folder}/{program}" for folder in path.split(":"))
    return next((file for file in candidates if os.access(file, os.X_OK) and os.path.isfile(file)), None)


class System:
    """A survey of the machine, which takes a few milliseconds and serves many commands."""

    def __init__(self) -> None:
        user, home = "agent", "/"
        with suppress(KeyError):  # a container may run under a uid without a name
            account = pwd.getpwuid(os.getuid())
            user, home = account.pw_name, account.pw_dir
        env = inherited()
        base = {"USER": user, "LOGNAME": user, "LANG": "C.UTF-8", "TERM": "dumb", "GIT_TERMINAL_PROMPT": "0"}
        self.outside_env = base | {"HOME": home} | env
        self.env = base | {name: env[name] for name in _SHARED if name in env}
        home = os.path.realpath(self.outside_env["HOME"])

        self.named = [path for path in _SYSTEM if os.path.exists(path)]
        with suppress(OSError):
            self.named.append(os.path.normpath(os.path.join("/etc", os.readlink("/etc/resolv.conf"))))
        self.zones: Zones = {}
        self._show(self.named)
        self.zones |= dict.fromkeys(_private("/etc"), HIDDEN)
        if right_at(home, self.zones) == READ and home not in (*self.zones, *_PATH):
            self.zones[home] = HIDDEN

        self.python = os.path.realpath(sys.executable)
        prefix = os.path.realpath(sys.base_prefix)
        mixed = within(home, prefix) or prefix == f"{home}/.local"  # it holds more than Python
        extras = [f"{prefix}/{part}" for part in ("bin", "lib", "include")] if mixed else [prefix]
        extras += [path for name in _CERTIFICATES for path in env.get(name, "").split(":") if path.startswith("/")]
        extras = [os.path.normpath(path) for path in extras if not within(home, os.path.realpath(path))]
        self._show(extras)
        self.named += set(extras)
        self.path = [*([] if prefix == "/usr" else [f"{prefix}/bin"]), *env["PATH"].split(":")]
        self.real_path = {folder: os.path.realpath(folder) for folder in self.path}

    def zones_with(self, own: Zones) -> Zones:
        """A grant or a hidden folder overrides the system's folders below it, but not what the system keeps private."""
        return {path: right for path, right in self.zones.items() if right == HIDDEN or not zone_of(path, own)} | own

    def _show(self, paths: list[str]) -> None:
        for path in sorted(map(os.path.realpath, paths)):
            if right_at(path, self.zones) == HIDDEN and os.path.exists(path):
                self.zones[path] = READ


def _private(folder: str) -> Iterator[str]:
    """What this user may read there but others may not: for root, the password hashes and the host's keys."""
    with suppress(OSError), os.scandir(folder) as entries:
        for entry in entries:
            with suppress(OSError):
                info = entry.stat(follow_symlinks=False)
                if info.st_mode & stat.S_IROTH:
                    yield from _private(entry.path) if stat.S_ISDIR(info.st_mode) else ()
                elif info.st_size and os.access(entry.path, os.R_OK):
                    yield entry.path
