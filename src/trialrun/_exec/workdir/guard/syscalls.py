"""The Linux system calls that change a file, and where each has its paths."""

import os
from typing import NamedTuple

from trialrun._capture.writes import Change


class Operand(NamedTuple):
    """The argument indices of a directory descriptor, and of a path relative to it."""

    folder: int | None
    path: int | None  # none if the descriptor is the file's own
    change: Change


class Call(NamedTuple):
    x86_64: int
    aarch64: int | None
    operands: tuple[Operand, ...]
    flags: int | None = None  # the index of its flags argument
    kind: str = ""  # for the calls that need more care


def _path(change: Change, place: int = 0) -> tuple[Operand, ...]:
    return (Operand(None, place, change),)


def _at(change: Change, place: int = 0) -> tuple[Operand, ...]:
    return (Operand(place, place + 1, change),)


_EDIT, _CREATE, _REMOVE, _MOVE = Change.EDIT, Change.CREATE, Change.REMOVE, Change.MOVE_HERE
_OPEN_FILE = (Operand(0, None, _EDIT),)

# A change to a link itself, as by `lchown`, is listed as a removal: neither follows the link.
CALLS = {
    "open": Call(2, None, _path(_EDIT), 1, "open"),
    "openat": Call(257, 56, _at(_EDIT), 2, "open"),
    "openat2": Call(437, 437, _at(_EDIT), 2, "open_how"),
    "creat": Call(85, None, _path(Change.OVERWRITE)),
    "truncate": Call(76, 45, _path(_EDIT), None, "truncate"),
    "chdir": Call(80, 49, _path(Change.ENTER)),
    "mkdir": Call(83, None, _path(Change.MAKE_FOLDER)),
    "mkdirat": Call(258, 34, _at(Change.MAKE_FOLDER)),
    "mknod": Call(133, None, _path(_CREATE)),
    "mknodat": Call(259, 33, _at(_CREATE)),
    "rmdir": Call(84, None, _path(_REMOVE)),
    "unlink": Call(87, None, _path(_REMOVE)),
    "unlinkat": Call(263, 35, _at(_REMOVE)),
    "rename": Call(82, None, _path(_REMOVE) + _path(_MOVE, 1), None, "rename"),
    "renameat": Call(264, 38, _at(_REMOVE) + _at(_MOVE, 2), None, "rename"),
    "renameat2": Call(316, 276, _at(_REMOVE) + _at(_MOVE, 2), 4, "rename"),
    "link": Call(86, None, _path(_EDIT) + _path(_CREATE, 1), None, "link"),
    "linkat": Call(265, 37, _at(_EDIT) + _at(_CREATE, 2), None, "link"),
    "symlink": Call(88, None, _path(_CREATE, 1), None, "symlink"),
    "symlinkat": Call(266, 36, _at(_CREATE, 1), None, "symlink"),
    "chmod": Call(90, None, _path(_EDIT)),
    "fchmod": Call(91, 52, _OPEN_FILE),
    "fchmodat": Call(268, 53, _at(_EDIT)),
    "fchmodat2": Call(452, 452, _at(_EDIT), 3),
    "chown": Call(92, None, _path(_EDIT)),
    "lchown": Call(94, None, _path(_REMOVE)),
    "fchown": Call(93, 55, _OPEN_FILE),
    "fchownat": Call(260, 54, _at(_EDIT), 4),
    "utime": Call(132, None, _path(_EDIT)),
    "utimes": Call(235, None, _path(_EDIT)),
    "futimesat": Call(261, None, _at(_EDIT)),
    "utimensat": Call(280, 88, _at(_EDIT), 3),
    "setxattr": Call(188, 5, _path(_EDIT)),
    "lsetxattr": Call(189, 6, _path(_REMOVE)),
    "fsetxattr": Call(190, 7, _OPEN_FILE),
    "setxattrat": Call(463, 463, _at(_EDIT), 2),
    "removexattr": Call(197, 14, _path(_EDIT)),
    "lremovexattr": Call(198, 15, _path(_REMOVE)),
    "fremovexattr": Call(199, 16, _OPEN_FILE),
    "removexattrat": Call(466, 466, _at(_EDIT), 2),
}
IO_URING_SETUP = 425  # blocked, because io_uring requests would bypass the filter

# For each processor: its number in the kernel's audit, and that of the `seccomp` call.
PROCESSORS = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}


def by_number() -> dict[int, Call]:
    machine = os.uname().machine
    numbers = ((getattr(call, machine), call) for call in CALLS.values())
    return {number: call for number, call in numbers if number is not None}
