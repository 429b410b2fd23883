"""One system call that a command is waiting in, and the ways to answer it."""

import errno
import fcntl
import os
import struct
from contextlib import suppress

from agentbot.sandbox import kernel

_RECEIVE, _SEND, _ADD_FILE = 0xC0502100, 0xC0182101, 0x40182103
_GO_ON, _AND_ANSWER = 1, 2


class Request:
    def __init__(self, listener: int) -> None:
        """Raises OSError if the caller has gone meanwhile."""
        fcntl.ioctl(listener, _RECEIVE, data := bytearray(80))
        self._listener = listener
        self._id, self.thread, _, number, _, _, *args = struct.unpack("QIIiIQ6Q", data)
        self.call: str = kernel.CALL_NAMES[number]
        self.args: list[int] = args

    def number(self, arg: int) -> int:
        """An argument that is a C int."""
        return (self.args[arg] + 2**31) % 2**32 - 2**31

    def read(self, arg: int, size: int) -> bytes:
        """A copy of what an argument points to. The command can change the original at any time."""
        memory = os.open(f"/proc/{self.thread}/mem", os.O_RDONLY)
        try:
            return os.pread(memory, size, self.args[arg])
        except OSError, OverflowError:
            raise OSError(errno.EFAULT, "bad address") from None
        finally:
            os.close(memory)

    def file(self) -> os.stat_result:
        """The file that the first argument names."""
        try:
            return os.stat(f"/proc/{self.thread}/fd/{self.number(0)}")
        except FileNotFoundError:
            raise OSError(errno.EBADF, "not open") from None

    def answer(self, error: int = 0) -> bool:
        """False if a signal has interrupted the call, which may then be made again."""
        return self._send(0, error, 0)

    def let_through(self) -> None:
        """Only for a call that is harmless whatever its arguments have become since they were read."""
        self._send(0, 0, _GO_ON)

    def give(self, fd: int, flags: int) -> None:
        """Answer with a copy of this file."""

        def add(how: int) -> int:
            order = struct.pack("QIIII", self._id, how, fd, 0, flags & os.O_CLOEXEC)
            return int(fcntl.ioctl(self._listener, _ADD_FILE, bytearray(order)))

        try:
            add(_AND_ANSWER)
        except OSError as error:
            if error.errno != errno.EINVAL:  # before Linux 5.14 it takes two steps
                raise
            self._send(add(0), 0, 0)

    def _send(self, value: int, error: int, flags: int) -> bool:
        with suppress(OSError):
            fcntl.ioctl(self._listener, _SEND, bytearray(struct.pack("QqiI", self._id, value, -error, flags)))
            return True
        return False
