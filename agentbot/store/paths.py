"""Questions about files, for places where a wrong "it is not there" would lose data or hide the cause."""

from pathlib import Path


def is_there(path: Path) -> bool:
    """As `Path.exists`, which however also says no when permission is denied or the disk fails. This raises then."""
    try:
        path.stat()
    except FileNotFoundError, NotADirectoryError:
        return False
    return True
