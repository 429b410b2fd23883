"""The options with which bubblewrap shows the zones."""

import os
from collections.abc import Callable, Container, Iterable
from contextlib import suppress

from agentbot.sandbox.zones import HIDDEN, WRITE, Zones, lineage, nearest_folder, open_exactly, right_at, within

_OWN = ("/proc", "/dev")  # each sandbox has its own
_MOST_ENTRIES = 500  # bubblewrap takes a second to mount so many


class Mounts:
    """`inside` gives a path's place in the sandbox. `shared` are the folders that other workspaces may change.

    A hidden file among `covered` only gets a cover, which is quicker than rebuilding its folder.
    """

    def __init__(
        self, zones: Zones, inside: Callable[[str], str] = str, shared: Iterable[str] = (), covered: Container[str] = ()
    ) -> None:
        self._zones, self._inside, self._covered = zones, inside, covered
        self._shared = [os.path.realpath(path) for path in shared]
        self.fds: list[int] = []  # for bubblewrap to inherit

    def options(self, names: Iterable[str], links: dict[str, str], *first: str) -> list[str]:
        """`names` are the zones as people write them, perhaps through links. The `first` options go below the zones."""
        zones, rebuilt = self._zones, self._folders_of_hidden_files()
        mounts, links, sealed = dict(zones), self._links(names) | links, []
        for path in zones:
            for above in lineage(path)[1:-1]:
                if right_at(above, zones) == WRITE:
                    mounts[above] = WRITE  # a mount point cannot be renamed, which would move a hidden file into view
        for folder in rebuilt:
            mounts[folder] = right_at(folder, zones)
            for entry in _entries(folder):
                if entry.is_symlink():
                    links.setdefault(entry.path, os.readlink(entry.path))
                elif entry.path not in _OWN:
                    mounts.setdefault(entry.path, mounts[folder])
        root = mounts.pop("/", HIDDEN)
        if root == HIDDEN or "/" in rebuilt:
            options, sealed = [], ["/"]
        else:
            options = self._bind("/", root)
        options += ["--proc", "/proc", "--dev", "/dev", *first]
        for path, right in sorted(mounts.items()):
            above = os.path.dirname(path)
            if right != HIDDEN and path not in rebuilt:
                options += self._bind(path, right)
            elif right == HIDDEN and (right_at(above, zones) == HIDDEN or above in rebuilt):
                continue
            elif os.path.isdir(path):
                options += ["--tmpfs", self._inside(path)]
                sealed.append(path)
            elif os.path.exists(path):
                options += ["--ro-bind", "/dev/null", path]
        for name, target in links.items():
            options += ["--symlink", self._inside(target), self._inside(name)]
        return options + [word for path in sealed for word in ("--remount-ro", self._inside(path))]

    def _folders_of_hidden_files(self) -> set[str]:
        """These are rebuilt entry by entry. A cover on the file would fall off when an editor replaces it."""
        hidden = (path for path, right in self._zones.items() if right == HIDDEN and path not in self._covered)
        folders = (nearest_folder(path) for path in hidden if not os.path.isdir(path))
        return {folder for folder in folders if right_at(folder, self._zones)}

    def _links(self, names: Iterable[str]) -> dict[str, str]:
        unseen = [name for name in names if right_at(name, self._zones) == HIDDEN]
        links = {name: real for name in unseen if (real := os.path.realpath(name)) != name}
        return {name: real for name, real in links.items() if not any(above in links for above in lineage(name)[1:])}

    def _bind(self, path: str, right: int) -> list[str]:
        option = "--bind" if right == WRITE else "--ro-bind"
        if not any(within(os.path.dirname(path), folder) for folder in self._shared):
            return [f"{option}-try", path, self._inside(path)]
        if (fd := open_exactly(path)) is None:  # by its name, a link could be swapped in before it is mounted
            return []
        self.fds.append(fd)
        return [f"{option}-fd", str(fd), self._inside(path)]


def _entries(folder: str) -> list[os.DirEntry[str]]:
    entries = []
    with suppress(PermissionError), os.scandir(folder) as found:
        entries = list(found)
    if len(entries) > _MOST_ENTRIES:
        crowd = f"over {_MOST_ENTRIES} other entries"
        raise OSError(f"{folder} holds agentbot's config or .env among {crowd}; an owner must give it its own folder")
    return entries
