"""The permissions of input files, and the POSIX mode that keeps an output no more readable than they are."""

import os
import stat
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

_ACL_ATTRIBUTE = "system.posix_acl_access"


@dataclass(frozen=True)
class AccessRestriction:
    """A file that not every user can read, or a directory that not every user can search.

    `group_id` is the group that has access, or None if only the owner has.
    """

    path: Path
    group_id: int | None


@dataclass(frozen=True)
class InputFile:
    """A file that patient rows were read from.

    `restrictions` are those of the file and its parent directories when it was read, so they still apply after it
    is moved or deleted. `is_loaded_fit` marks the file that a fit was loaded from, which that fit may be saved over.
    """

    path: Path
    restrictions: tuple[AccessRestriction, ...]
    is_loaded_fit: bool = False

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], is_loaded_fit: bool = False) -> Self:
        """Resolve the links in `path` and record its current restrictions. The file need not exist."""
        real_path = resolve_path(path)
        return cls(real_path, find_restrictions(real_path), is_loaded_fit)


def resolve_path(path: str | os.PathLike[str]) -> Path:
    """Return the absolute form of `path`, with `~` expanded and symbolic links followed."""
    return Path(os.path.realpath(os.path.expanduser(path)))


def find_restrictions(path: Path) -> tuple[AccessRestriction, ...]:
    """Return the restrictions on reading `path`: its own, and those of its parent directories.

    A file that this user cannot find has none. A saved fit names the tables on the machine where it was made.
    """
    if not os.path.exists(path):
        return ()
    restrictions = []
    for component in (path, *path.parents):
        status = component.stat()
        is_directory = stat.S_ISDIR(status.st_mode)
        group_has_access = status.st_mode & (stat.S_IXGRP if is_directory else stat.S_IRGRP)
        others_have_access = status.st_mode & (stat.S_IXOTH if is_directory else stat.S_IROTH)
        if group_has_access and others_have_access:
            continue
        # With an ACL, the group bits are a mask over its entries, and do not describe the owning group.
        is_shared_with_group = group_has_access and not _has_acl(component)
        restrictions.append(AccessRestriction(component, status.st_gid if is_shared_with_group else None))
    return tuple(restrictions)


def find_required_groups(input_files: Iterable[InputFile], output_path: Path) -> set[int | None]:
    """Return the `group_id` of every restriction on `input_files` that `output_path` does not already share.

    Both the recorded and the current restrictions count. A restricted directory that also contains `output_path`
    protects the output as it protects the input.
    """
    group_ids = set()
    for input_file in input_files:
        for restriction in (*input_file.restrictions, *find_restrictions(input_file.path)):
            if restriction.path not in output_path.parents:
                group_ids.add(restriction.group_id)
    return group_ids


def set_permissions(path: Path, template: os.stat_result, required_groups: Collection[int | None]) -> None:
    """Give the private file `path` the mode and group of `template`, less any access that `required_groups` forbids.

    `required_groups` comes from `find_required_groups`. If it is one group, the file is assigned to that group.
    """
    group_id = next(iter(required_groups)) if len(required_groups) == 1 else template.st_gid
    if group_id is not None and path.stat().st_gid != group_id:
        # Only a member can assign a file to a group. The group's access is removed below if this fails.
        with suppress(OSError):
            os.chown(path, -1, group_id)
    mode = stat.S_IMODE(template.st_mode)
    if required_groups:
        mode &= ~stat.S_IRWXO
        if len(required_groups) > 1 or _has_acl(path):
            mode &= ~stat.S_IRWXG
    if path.stat().st_gid != group_id and not mode & stat.S_IROTH:
        mode &= ~stat.S_IRWXG
    # File systems without POSIX modes, such as FAT and some network shares, reject chmod.
    with suppress(OSError):
        path.chmod(mode)


def _has_acl(path: Path) -> bool:
    with suppress(OSError):
        return hasattr(os, "listxattr") and _ACL_ATTRIBUTE in os.listxattr(path)
    return False
