"""Landlock, seccomp, prctl and files in memory, through ctypes. Linux only."""

import ctypes
import errno
import os
import stat
import struct
import sys
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress

from agentbot.sandbox.zones import HIDDEN, READ, WRITE, Zones, open_exactly, within

LINUX = sys.platform == "linux"
PDEATHSIG, SUBREAPER, NO_NEW_PRIVS = 1, 36, 38  # prctl options
TRUNCATE_ABI, TCP_ABI, SCOPE_ABI, SOCKET_ABI = 3, 4, 6, 9  # the Landlock versions that brought these

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_EXECUTE, _WRITE_FILE, _READ_FILE, _READ_DIR = 1, 2, 4, 8
_FILE_RIGHTS = _EXECUTE | _WRITE_FILE | _READ_FILE | 0b111 << 14  # with truncate, ioctl and connect
_RIGHTS = {READ: _EXECUTE | _READ_FILE | _READ_DIR, WRITE: -1}
_RIGHT_COUNT = {1: 13, 2: 14, 3: 15, 4: 15, 5: 16, 6: 16, 7: 16, 8: 16}  # 17 from then on
_ABSTRACT_SOCKETS, _SIGNALS = 1, 2
_CONNECT_TCP = 2
SHARED_MEMORY = "/dev/shm"
_MFD_CLOEXEC = 1
_PUNCH_HOLE = 3
_RESERVING_IOCTLS = [0x40305800 + number for number in (10, 36, 40, 42, 57)]  # older spellings of fallocate

_COLUMN = {"x86_64": 0, "aarch64": 1}.get(os.uname().machine) if sys.maxsize > 2**32 else None
HAS_SECCOMP = LINUX and _COLUMN is not None
_AUDIT_ARCH = (0xC000003E, 0xC00000B7)
type Numbers = tuple[int, int | None]  # of a system call, on x86-64 and on ARM64
_CALLS: dict[str, Numbers] = {
    "add_key": (248, 217),
    "bind": (49, 200),
    "clone": (56, 220),
    "connect": (42, 203),
    "fallocate": (285, 47),
    "fcntl": (72, 25),
    "ioctl": (16, 29),
    "io_uring_setup": (425, 425),
    "keyctl": (250, 219),
    "kill": (62, 129),
    "listen": (50, 201),
    "open": (2, None),
    "openat": (257, 56),
    "openat2": (437, 437),
    "prctl": (157, 167),
    "prlimit64": (302, 261),
    "request_key": (249, 218),
    "seccomp": (317, 277),
    "sendmmsg": (307, 269),
    "sendmsg": (46, 211),
    "sendto": (44, 206),
    "setsockopt": (54, 208),
    "socket": (41, 198),
    "socketpair": (53, 199),
    "truncate": (76, 45),
}
CALL_NAMES = {numbers[_COLUMN or 0]: name for name, numbers in _CALLS.items()}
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


def memory_file(data: bytes, inheritable: bool = False) -> int:
    """For bubblewrap to read, since granted variables belong neither on a command line nor on disk.

    Portable builds of Python, such as conda's, have no `os.memfd_create`.
    """
    os.pwrite(fd := _call("memfd_create", b"agentbot", 0 if inheritable else _MFD_CLOEXEC), data, 0)
    return fd


def landlock_abi() -> int:
    """The kernel's Landlock version, or 0."""
    with suppress(OSError):
        return _call("syscall", _CREATE_RULESET, None, 0, 1) if LINUX else 0
    return 0


def scope_sockets(abi: int = SCOPE_ABI, *, connects: bool = True) -> None:
    """Shut out the host's abstract Unix sockets, which bubblewrap leaves open. See `confine` for `connects`."""
    scopes, tcp = _ABSTRACT_SOCKETS if abi >= SCOPE_ABI else 0, _tcp(abi, connects)
    if scopes or tcp:
        _restrict(_ruleset(0, scopes, tcp))


def _tcp(abi: int, connects: bool) -> int:
    return 0 if connects or abi < TCP_ABI else _CONNECT_TCP


def find_below(root: str, path: bytes) -> int:
    """A handle on the file that a process with this root folder means by a path."""
    in_root, no_magic_links = 0x10, 0x02
    folder = os.open(root, os.O_PATH)
    try:
        return _call("syscall", 437, folder, path, struct.pack("QQQ", os.O_PATH, 0, in_root | no_magic_links), 24)
    finally:
        os.close(folder)


def confine(zones: Zones, abi: int, protected: list[int], *, connects: bool = True, listens: bool = False) -> None:
    """Keep this process and its children inside the zones, without capabilities.

    Unless it `connects`, it cannot connect a TCP socket for itself, from TCP_ABI on. One that `listens` gets Unix
    stream sockets on any version, so the caller must keep it from connecting them.
    """
    handled = (1 << _RIGHT_COUNT.get(abi, 17)) - 1
    ruleset = _ruleset(handled, _ABSTRACT_SOCKETS | _SIGNALS if abi >= SCOPE_ABI else 0, _tcp(abi, connects))

    def allow(path: str, rights: int, holes: list[str]) -> None:
        if holes:  # a rule covers all below it, so allow each entry beside the holes instead
            with suppress(FileNotFoundError, PermissionError), os.scandir(path) as entries:
                for entry in entries:
                    if entry.path not in holes and not entry.is_symlink():
                        below = [hole for hole in holes if within(hole, entry.path)] if entry.is_dir() else []
                        allow(entry.path, rights, below)
            secret_names = any(zones[hole] == HIDDEN and os.path.isdir(hole) for hole in holes)
            rights &= 0 if secret_names else _READ_DIR
        if (fd := open_exactly(path)) is None:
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
    if program := seccomp_filter(abi, protected, listens):
        install_filter(program)


def _ruleset(files: int, scopes: int, tcp: int = 0) -> int:
    return _call("syscall", _CREATE_RULESET, struct.pack("QQQ", files, tcp, scopes), 24, 0)


def _restrict(ruleset: int) -> None:
    prctl(NO_NEW_PRIVS, 1)
    _call("syscall", _RESTRICT_SELF, ruleset, 0)
    os.close(ruleset)


type Step = tuple[int, int, int, int]  # of a BPF program


def returning(verdict: int) -> Step:
    return _RETURN, 0, 0, verdict


def failing(error: int) -> Step:
    return returning(_ERRNO | error)


ALLOWED = returning(_ALLOW)


def when(arg: int, values: Sequence[int], *then: Step, mask: int = 0xFFFFFFFF) -> list[Step]:
    """Take those steps only if the call's argument is among the values."""
    tests = [(_IF_EQUAL, len(values) - n - 1, 0, value & mask) for n, value in enumerate(values[:-1])]
    last = (_IF_EQUAL, 0, len(then), values[-1] & mask)
    return [(_LOAD, 0, 0, 16 + 8 * arg), (_AND, 0, 0, mask), *tests, last, *then]


def from_number(least: int, step: Step) -> list[Step]:
    """Take that step for each call whose number is at least this."""
    return [(_IF_AT_LEAST, 0, 1, least), step]


def assemble(
    calls: Mapping[str, Sequence[Step]], allowed: Iterable[Numbers] = (), others: Sequence[Step] = (ALLOWED,)
) -> bytes:
    """A filter that allows whatever the steps of a call do not decide. Empty on a processor that we do not know.

    `others` are the steps for each call that is neither in `calls` nor `allowed`.
    """
    if _COLUMN is None:
        return b""
    absent = failing(errno.ENOSYS)
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, _AUDIT_ARCH[_COLUMN]), absent]  # 32-bit calls have other numbers
    program += [(_LOAD, 0, 0, 0), *from_number(0x40000000, absent)]
    rules = [*((numbers, ()) for numbers in allowed), *((_CALLS[call], steps) for call, steps in calls.items())]
    for numbers, steps in rules:
        if (number := numbers[_COLUMN]) is not None:
            program += [(_IF_EQUAL, 0, len(steps) + 1, number), *steps, ALLOWED]
    return b"".join(struct.pack("HBBI", *step) for step in [*program, *others])


def install_filter(program: bytes, flags: int = 0) -> int:
    """On this thread and what it starts."""
    prctl(NO_NEW_PRIVS, 1)
    buffer = ctypes.create_string_buffer(program)
    described = struct.pack("HP", len(program) // 8, ctypes.addressof(buffer))
    return _call("syscall", _CALLS["seccomp"][_COLUMN or 0] or 0, 1, flags, described)


def seccomp_filter(abi: int | None = None, protected: list[int] | None = None, listens: bool = False) -> bytes:
    """A BPF program that closes the keyring and the reserving of disk space and, given a Landlock version, its gaps."""
    absent, denied = failing(errno.ENOSYS), failing(errno.EACCES)
    calls = {call: [absent] for call in ("add_key", "keyctl", "request_key")}
    # One such call could fill the disk. Programs write zeros instead, as on NFS, and that can be watched.
    unsupported = failing(errno.EOPNOTSUPP)
    calls["fallocate"] = [*when(1, [_PUNCH_HOLE], ALLOWED), unsupported]
    calls["ioctl"] = when(1, _RESERVING_IOCTLS, unsupported)
    if abi is not None:
        calls["prlimit64"] = [*when(0, [0], ALLOWED), denied]
        if abi < SOCKET_ABI:
            calls["socket"] = when(0, [1], *(when(1, [1], ALLOWED, mask=0xF) if listens else ()), denied)  # AF_UNIX
            calls["socketpair"] = [*when(1, [1, 5], ALLOWED, mask=0xF), denied]  # a datagram pair could send anywhere
            calls["io_uring_setup"] = [absent]  # it makes sockets without these calls
        if abi < SCOPE_ABI:  # stops an accident such as `pkill python`; other ways to signal remain
            calls["kill"] = when(0, [-1, *(sign * pid for pid in protected or () for sign in (1, -1))], denied)
        if abi < TRUNCATE_ABI:
            calls |= {"truncate": [denied], "openat2": [absent]}
            for call, arg in (("open", 1), ("openat", 2)):  # O_TRUNC works even without write access
                calls[call] = when(arg, [os.O_TRUNC, os.O_TRUNC | 3], denied, mask=os.O_TRUNC | 3)
    return assemble(calls)
