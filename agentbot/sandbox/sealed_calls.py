"""The seccomp filters of decoders and of confined MCP servers. For x86-64 and ARM64."""

import errno
import os

from agentbot.sandbox.kernel import ALLOWED, Numbers, Step, assemble, failing, from_number, when

# These reach only the process itself and what it has open, or look at a file without opening it.
# fmt: off
_HARMLESS: dict[str, Numbers] = {
    "read": (0, 63), "write": (1, 64), "readv": (19, 65), "writev": (20, 66), "pread64": (17, 67), "lseek": (8, 62),
    "close": (3, 57), "dup": (32, 23), "dup2": (33, None), "dup3": (292, 24), "getdents64": (217, 61),
    "stat": (4, None), "lstat": (6, None), "fstat": (5, 80), "newfstatat": (262, 79), "statx": (332, 291),
    "access": (21, None), "faccessat": (269, 48), "readlink": (89, None), "readlinkat": (267, 78), "getcwd": (79, 17),
    "mmap": (9, 222), "munmap": (11, 215), "mremap": (25, 216), "mprotect": (10, 226), "madvise": (28, 233),
    "brk": (12, 214), "futex": (202, 98), "rseq": (334, 293), "set_robust_list": (273, 99), "getcpu": (309, 168),
    "set_tid_address": (218, 96), "arch_prctl": (158, None), "sched_yield": (24, 124), "sched_getaffinity": (204, 123),
    "rt_sigaction": (13, 134), "rt_sigprocmask": (14, 135), "rt_sigreturn": (15, 139), "sigaltstack": (131, 132),
    "restart_syscall": (219, 128), "alarm": (37, None), "setitimer": (38, 103), "nanosleep": (35, 101),
    "clock_gettime": (228, 113), "clock_getres": (229, 114), "clock_nanosleep": (230, 115), "gettimeofday": (96, 169),
    "getpid": (39, 172), "gettid": (186, 178), "getuid": (102, 174), "geteuid": (107, 175), "getgid": (104, 176),
    "getegid": (108, 177), "getrandom": (318, 278), "getrusage": (98, 165), "sysinfo": (99, 179), "uname": (63, 160),
    "exit": (60, 93), "exit_group": (231, 94),
    "execve": (59, 221), "wait4": (61, 260),  # for bubblewrap; a new program stays confined
}
# fmt: on
_FIRST_RECENT_CALL = 424  # libc tries these first, and falls back only if they seem absent
_CLONE_THREAD = 0x10000
_DESCRIPTOR_COMMANDS = (0, 1, 2, 3, 4, 1030)  # to copy one and set its flags; F_SETOWN would aim signals
_DENIED, _ABSENT = failing(errno.EACCES), failing(errno.ENOSYS)


def only_computing() -> bytes:
    """Leaves threads, memory and reading files. So there are no sockets, signals, new processes or changed files."""
    changing = os.O_ACCMODE | os.O_CREAT | os.O_TRUNC
    calls = {
        "open": _only_if(1, os.O_RDONLY, mask=changing),
        "openat": _only_if(2, os.O_RDONLY, mask=changing),
        "clone": _only_if(0, _CLONE_THREAD, mask=_CLONE_THREAD),
        "fcntl": _only_if(1, *_DESCRIPTOR_COMMANDS),
        "prlimit64": _only_if(0, 0),
    }
    return assemble(calls, _HARMLESS.values(), others=[*from_number(_FIRST_RECENT_CALL, _ABSENT), _DENIED])


def only_sockets(*families: int) -> bytes:
    """Leaves all but sockets of other families, and io_uring, which makes sockets its own way."""
    return assemble({"socket": _only_if(0, *families), "io_uring_setup": [_ABSENT]})


def _only_if(argument: int, *values: int, mask: int = 0xFFFFFFFF) -> list[Step]:
    return [*(when(argument, values, ALLOWED, mask=mask) if values else ()), _DENIED]
