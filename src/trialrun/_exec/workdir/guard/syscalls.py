"""The Linux system calls that change a file, and where each has its paths."""

import os
from typing import NamedTuple

from trialrun._capture.files.writes import Change


class Operand(NamedTuple):
    """The argument indices of a directory descriptor, and of a path relative to it."""

    folder: int | None
    path: int | None  # none if the descriptor is the file's own
    change: Change


class Syscall(NamedTuple):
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
    "open": Syscall(2, None, _path(_EDIT), 1, "open"),
    "openat": Syscall(257, 56, _at(_EDIT), 2, "open"),
    "openat2": Syscall(437, 437, _at(_EDIT), 2, "open_how"),
    "creat": Syscall(85, None, _path(Change.OVERWRITE)),
    "truncate": Syscall(76, 45, _path(_EDIT), None, "truncate"),
    "chdir": Syscall(80, 49, _path(Change.ENTER)),
    "mkdir": Syscall(83, None, _path(Change.MAKE_FOLDER)),
    "mkdirat": Syscall(258, 34, _at(Change.MAKE_FOLDER)),
    "mknod": Syscall(133, None, _path(_CREATE)),
    "mknodat": Syscall(259, 33, _at(_CREATE)),
    "rmdir": Syscall(84, None, _path(_REMOVE)),
    "unlink": Syscall(87, None, _path(_REMOVE)),
    "unlinkat": Syscall(263, 35, _at(_REMOVE)),
    "rename": Syscall(82, None, _path(_REMOVE) + _path(_MOVE, 1), None, "rename"),
    "renameat": Syscall(264, 38, _at(_REMOVE) + _at(_MOVE, 2), None, "rename"),
    "renameat2": Syscall(316, 276, _at(_REMOVE) + _at(_MOVE, 2), 4, "rename"),
    "link": Syscall(86, None, _path(_EDIT) + _path(_CREATE, 1), None, "link"),
    "linkat": Syscall(265, 37, _at(_EDIT) + _at(_CREATE, 2), None, "link"),
    "symlink": Syscall(88, None, _path(_CREATE, 1), None, "symlink"),
    "symlinkat": Syscall(266, 36, _at(_CREATE, 1), None, "symlink"),
    "chmod": Syscall(90, None, _path(_EDIT)),
    "fchmod": Syscall(91, 52, _OPEN_FILE),
    "fchmodat": Syscall(268, 53, _at(_EDIT)),
    "fchmodat2": Syscall(452, 452, _at(_EDIT), 3),
    "chown": Syscall(92, None, _path(_EDIT)),
    "lchown": Syscall(94, None, _path(_REMOVE)),
    "fchown": Syscall(93, 55, _OPEN_FILE),
    "fchownat": Syscall(260, 54, _at(_EDIT), 4),
    "utime": Syscall(132, None, _path(_EDIT)),
    "utimes": Syscall(235, None, _path(_EDIT)),
    "futimesat": Syscall(261, None, _at(_EDIT)),
    "utimensat": Syscall(280, 88, _at(_EDIT), 3),
    "setxattr": Syscall(188, 5, _path(_EDIT)),
    "lsetxattr": Syscall(189, 6, _path(_REMOVE)),
    "fsetxattr": Syscall(190, 7, _OPEN_FILE),
    "setxattrat": Syscall(463, 463, _at(_EDIT), 2),
    "removexattr": Syscall(197, 14, _path(_EDIT)),
    "lremovexattr": Syscall(198, 15, _path(_REMOVE)),
    "fremovexattr": Syscall(199, 16, _OPEN_FILE),
    "removexattrat": Syscall(466, 466, _at(_EDIT), 2),
}
IO_URING_SETUP = 425  # blocked, because io_uring requests would bypass the filter

# For each processor: its number in the kernel's audit, and that of the `seccomp` call.
PROCESSORS = {"x86_64": (0xC000003E, 317), "aarch64": (0xC00000B7, 277)}


def by_number() -> dict[int, Syscall]:
    machine = os.uname().machine
    numbers = ((getattr(call, machine), call) for call in CALLS.values())
    return {number: call for number, call in numbers if number is not None}
