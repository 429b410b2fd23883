"""Machines of a test's own: network namespaces, joined to this one by links that can be cut, and a slow line."""

import asyncio
import contextlib
import subprocess
import time

# Runs a command in a network with no way out. Its namespaces and processes all end with it.
ISOLATED = ["unshare", "--net", "--mount", "--pid", "--fork", "--kill-child", "--mount-proc"]
ISOLATED += ["sh", "-c", '"$@"; exit', "sh"]  # the shell stays, as the process that reaps orphans
DATABASE, SERVICES = "10.7.0.1", "10.8.0.1"  # two addresses of this namespace, each with its own link to a machine
_NOBODYS_MAC = "02:00:00:00:00:00"


def _ip(line):
    subprocess.run(["ip", *line.split()], check=True)


def set_up():
    """First, under ISOLATED."""
    subprocess.run(["mount", "-t", "tmpfs", "none", "/run"], check=True)  # for the names of the namespaces
    _ip("link set lo up")
    for address in (DATABASE, SERVICES):
        _ip(f"address add {address} dev lo")


class Link:
    """A veth pair between a machine and one address here."""

    def __init__(self, machine, number, near):
        device, far = f"veth{near.split('.')[1]}-{number}", f"{near.removesuffix('1')}{number + 2}"
        _ip(f"link add name {device} type veth peer name {device} netns {machine}")
        self._neighbours = []
        for where, own, other in (("", near, far), (f"-n {machine}", far, near)):
            _ip(f"{where} address add {own} peer {other} dev {device}")
            _ip(f"{where} link set {device} up")
            self._neighbours.append((where, f"{other} dev {device}"))

    def cut(self):
        """Packets vanish both ways, and neither end is told, as it would be if the link went down."""
        for where, neighbour in self._neighbours:
            _ip(f"{where} neighbour replace {neighbour} lladdr {_NOBODYS_MAC} nud permanent")

    def heal(self):
        for where, neighbour in self._neighbours:
            _ip(f"{where} neighbour delete {neighbour}")


class Machine:
    def __init__(self, name, number):
        _ip(f"netns add {name}")
        _ip(f"-n {name} link set lo up")
        self.prefix = ["nsenter", f"--net=/run/netns/{name}"]  # runs a command there
        self.to_database, self.to_services = Link(name, number, DATABASE), Link(name, number, SERVICES)


class SlowLine:
    """A TCP relay that holds every byte back for `delay_s`, each way. Not every kernel has netem."""

    def __init__(self, host, port):
        self.delay_s, self._target = 0.0, (host, port)
        self._relays = []

    async def listen(self):
        """Returns its port, on the target's host."""
        self._server = await asyncio.start_server(self._relay, self._target[0], 0)
        return self._server.sockets[0].getsockname()[1]

    def close(self):
        self._server.close()
        for relay in self._relays:
            relay.cancel()

    async def _relay(self, reader, writer):
        self._relays.append(asyncio.current_task())
        with contextlib.closing(writer), contextlib.suppress(OSError, asyncio.CancelledError):
            far_reader, far_writer = await asyncio.open_connection(*self._target)
            await asyncio.gather(self._carry(reader, far_writer), self._carry(far_reader, writer))

    async def _carry(self, reader, writer):
        under_way = asyncio.Queue()

        async def take():
            with contextlib.suppress(OSError):
                while data := await reader.read(2**16):
                    under_way.put_nowait((time.monotonic() + self.delay_s, data))
            under_way.put_nowait(None)

        async def deliver():
            with contextlib.closing(writer):
                while piece := await under_way.get():
                    due, data = piece
                    await asyncio.sleep(due - time.monotonic())
                    writer.write(data)

        await asyncio.gather(take(), deliver())
