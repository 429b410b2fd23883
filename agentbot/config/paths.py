"""Paths in the config, which start at its folder."""

import os
from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator, ValidationInfo


def _path(value: Path, info: ValidationInfo) -> Path:
    try:
        path = (Path((info.context or {}).get("folder", ".")) / value.expanduser()).resolve()
    except RuntimeError:
        raise ValueError(f"{value} names an unknown user; write the full path") from None
    if any(each.is_symlink() for each in (path, *path.parents)):  # `resolve` leaves only those that it cannot follow
        raise ValueError(f"{value} is in a loop of links; write the full path")
    return path


def _with_its_links(value: Path, info: ValidationInfo) -> Path:
    _path(value, info)
    return Path(os.path.normpath(_path(Path(), info) / value.expanduser()))


Folder = Annotated[Path, AfterValidator(_path)]
GrantedFolder = Annotated[Path, AfterValidator(_with_its_links)]  # the sandbox follows only those that it can trust
