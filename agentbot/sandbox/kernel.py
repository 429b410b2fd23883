"""Landlock, seccomp and prctl, through ctypes. Linux only."""

import ctypes
import errno
import os
import stat
import struct
import sys
from contextlib import suppress

from agentbot.sandbox.zones import HIDDEN, READ, WRITE, Zones, within

LINUX = sys.platform == "linux"
PDEATHSIG, SECCOMP, SUBREAPER, NO_NEW_PRIVS = 1, 22, 36, 38  # prctl options
TRUNCATE_ABI, SCOPE_ABI, SOCKET_ABI = 3, 6, 9  # the Landlock versions that brought these

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | 0b111 << 14  # with truncate, ioctl and connect
_RIGHTS = {READ: _EXECUTE | _READ_FILE | _READ_DIR, WRITE: -1}
_RIGHT_COUNT = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16, 6: 16, 7: 16, 8: 16}  # 17 from then on
_ABSTRACT_SOCKETS, _SIGNALS = 1, 2
SHARED_MEMORY = "/dev/shm"

_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine) if sys.maxsize > 2**32 else None
HAS_SECCOMP = LINUX and _COLUMN is not None
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
_CALLS = {
    "add_key": (248, 217),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "prlimit64": (302, 261),
    "request_key": (249, 218),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "truncate": (76, 45),
}
_LOAD, _AND, _IF_EQUAL, _IF_AT_LEAST, _RETURN = 0x20, 0x54, 0x15, 0x35, 0x06
_ALLOW, _ERRNO = 0x7FFF0000, 0x50000

_libc = ctypes.CDLL(None, use_errno=True)


def _call(function: str, *args: int | bytes | None) -> int:
    result: int = getattr(_libc, function)(*(ctypes.c_long(arg) if isinstance(arg, int) else arg for arg in args))
    if result < 0:
        raise OSError(ctypes.get_errno(), f"{function} {args[0]!r}: {os.strerror(ctypes.get_errno())}")
    return result


def prctl(option: int, value: int, pointer: bytes | None = None) -> None:
    if LINUX:
        _call("prctl", option, value, pointer, 0, 0)


def landlock_abi() -> int:
    """The kernel's Landlock version, or 0."""
    with suppress(OSError):
        return _call("syscall", _CREATE_RULESET, None, 0, 1) if LINUX else 0
    return 0


def scope_sockets() -> None:
    """Shut out the host's abstract Unix sockets, which bubblewrap leaves open along with the network."""
    _restrict(_ruleset(0, _ABSTRACT_SOCKETS))


def confine(zones: Zones, abi: int, protected: list[int]) -> None:
    """Keep this process and its children inside the zones, without capabilities."""
    handled = (1 << _RIGHT_COUNT.get(abi, 17)) - 1
    ruleset = _ruleset(handled, _ABSTRACT_SOCKETS | _SIGNALS if abi >= SCOPE_ABI else 0)

    def allow(path: str, rights: int, holes: list[str]) -> None:
        if holes:  # a rule covers all below it, so allow each entry beside the holes instead
            with suppress(FileNotFoundError, PermissionError), os.scandir(path) as entries:
                for entry in entries:
                    if entry.path not in holes and not entry.is_symlink():
                        below = [hole for hole in holes if within(hole, entry.path)] if entry.is_dir() else []
                        allow(entry.path, rights, below)
            secret_names = any(zones[hole] == HIDDEN and os.path.isdir(hole) for hole in holes)
            rights &= 0 if secret_names else _READ_DIR
        try:
            fd = os.open(path, os.O_PATH | os.O_NOFOLLOW)
        except (FileNotFoundError, PermissionError):
            return
        if rights := rights & handled & (-1 if stat.S_ISDIR(os.fstat(fd).st_mode) else _FILE_RIGHTS):
            _call("syscall", _ADD_RULE, ruleset, 1, struct.pack("=Qi", rights, fd), 0)
        os.close(fd)

    for path, right in zones.items():
        if right != HIDDEN:
            rights = _RIGHTS[right] & ~(_READ_DIR if path == SHARED_MEMORY else 0)
            allow(path, rights, [hole for hole, less in zones.items() if less < right and within(hole, path)])
    _restrict(ruleset)
    _call("capset", struct.pack("Ii", 0x20080522, 0), bytes(24))  # with no_new_privs, exec cannot bring them back
    if program := seccomp_filter(abi, protected):
        buffer = ctypes.create_string_buffer(program)
        prctl(SECCOMP, 2, struct.pack("HP", len(program) // 8, ctypes.addressof(buffer)))


def _ruleset(files: int, scopes: int) -> int:
    return _call("syscall", _CREATE_RULESET, struct.pack("QQQ", files, 0, scopes), 24, 0)


def _restrict(ruleset: int) -> None:
    prctl(NO_NEW_PRIVS, 1)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


def seccomp_filter(abi: int | None = None, protected: list[int] | None = None) -> bytes:
    """A BPF program that closes the keyring and, given a Landlock version, what that version leaves open."""
    if _COLUMN is None:
        return b""
    column = _COLUMN
    absent, denied = (_RETURN, 0, 0, _ERRNO | errno.ENOSYS), (_RETURN, 0, 0, _ERRNO | errno.EACCES)
    allowed = (_RETURN, 0, 0, _ALLOW)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _AUDIT_ARCH[column]), absent]  # 32-bit calls have other numbers
    program += [(_LOAD, 0, 0, 0), (_IF_AT_LEAST, 0, 1, 0x40000000), absent]

    def on(call: str, *steps: tuple[int, int, int, int]) -> None:
        if (number := _CALLS[call][column]) is not None:
            program.extend([(_IF_EQUAL, 0, len(steps), number), *steps])

    def check(call: str, arg: int, values: list[int], *, mask: int = 0xFFFFFFFF, only: bool = False) -> None:
        """Deny the call when its argument is among the values or, with `only`, when it is not."""
        tests = [(_IF_EQUAL, len(values) - n, 0, value & mask) for n, value in enumerate(values)]
        verdicts = (denied, allowed) if only else (allowed, denied)
        on(call, (_LOAD, 0, 0, 16 + 8 * arg), (_AND, 0, 0, mask), *tests, *verdicts)

    for call in ("add_key", "keyctl", "request_key"):
        on(call, absent)
    if abi is not None:
        check("prlimit64", 0, [0], only=True)
        if abi < SOCKET_ABI:
            check("socket", 0, [1])  # AF_UNIX
            check("socketpair", 1, [1, 5], mask=0xF, only=True)  # a datagram pair could send to any address
            on("io_uring_setup", absent)  # it makes sockets without these calls
        if abi < SCOPE_ABI:  # stops an accident such as `pkill python`; other ways to signal remain
            check("kill", 0, [-1, *(sign * pid for pid in protected or () for sign in (1, -1))])
        if abi < TRUNCATE_ABI:
            on("truncate", denied)
            on("openat2", absent)
            for call, arg in (("open", 1), ("openat", 2)):  # O_TRUNC works even without write access
                check(call, arg, [os.O_TRUNC, os.O_TRUNC | 3], mask=os.O_TRUNC | 3)
    return b"".join(struct.pack("HBBI", *step) for step in [*program, allowed])
