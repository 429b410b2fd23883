"""Runs commands inside a boundary, each under a supervisor that outlives the daemon.

The daemon uses `boundary`, `detect`, `launcher`, `process` and the network's rule. Nearly all the rest runs in the
fork server, so it imports only light parts of the standard library.
"""


class SandboxError(Exception):
    """The sandbox or a command cannot be started. The message names the cause."""
