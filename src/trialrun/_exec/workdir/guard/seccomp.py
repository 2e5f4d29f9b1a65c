"""A seccomp filter that suspends each file-changing system call until the guard has checked it.

A seccomp filter covers every language and every descendant, and needs no privilege. Reads are not
suspended. It protects against mistakes, and is no defence against a malicious program.

Landlock would be simpler, but it can only allow: to protect a project it must also forbid new
files in every folder above it, such as `/tmp` and the home folder. Nor does it cover `chmod`.
"""

import ctypes
import errno
import fcntl
import os
import struct
from contextlib import suppress

from trialrun._capture.files.writes import Change, change_by_open
from trialrun._exec.workdir.guard import syscalls
from trialrun._exec.workdir.guard.write_guard import WriteGuard
from trialrun._exec.workdir.mounts.mounted import Mounted

_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY, _FAIL = 0x7FFF0000, 0x7FC00000, 0x00050000
_NO_SLOWDOWN, _NEW_LISTENER, _WAIT_KILLABLE = 4, 8, 32
_RECEIVE, _SEND, _SET_FLAGS = 0xC0502100, 0xC0182101, 0x40082104
_SET_NO_NEW_PRIVS = 38
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _RENAME_NOREPLACE = -100, 0x100, 1
_SELF_TEST = "/proc/trialrun"


def install() -> int:
    """Install the filter in the job's process. Send the returned listener to another process."""
    processor, seccomp = syscalls.PROCESSORS[os.uname().machine]
    program = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, processor), (_RETURN, 0, 0, _ALLOW)]
    program += [(_LOAD, 0, 0, 0), (_IF_EQUAL, 0, 1, syscalls.IO_URING_SETUP)]
    program += [(_RETURN, 0, 0, _FAIL | errno.ENOSYS)]
    writing = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
    for number, call in syscalls.by_number().items():
        body = [(_RETURN, 0, 0, _NOTIFY)]
        if call.kind == "open" and call.flags is not None:
            test = [(_LOAD, 0, 0, 16 + 8 * call.flags), (_IF_ANY_BIT, 0, 1, writing)]
            body = [*test, *body, (_RETURN, 0, 0, _ALLOW)]
        program += [(_IF_EQUAL, 0, len(body), number), *body]
    program.append((_RETURN, 0, 0, _ALLOW))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    header = struct.pack("HP", len(program), ctypes.addressof(code))
    libc = ctypes.CDLL(None, use_errno=True)
    libc.prctl(_SET_NO_NEW_PRIVS, *map(ctypes.c_ulong, (1, 0, 0, 0)))
    for newer in (_WAIT_KILLABLE, 0):  # from Linux 5.19
        listener: int = libc.syscall(seccomp, 1, _NEW_LISTENER | _NO_SLOWDOWN | newer, header)
        if listener >= 0:
            return listener
    raise OSError(ctypes.get_errno(), f"seccomp: {os.strerror(ctypes.get_errno())}")


def self_test() -> None:
    """Check, from the job's process, that the listener can read a path and allow a call."""
    for path in (_SELF_TEST, "/"):
        with suppress(FileExistsError):
            os.mkdir(path)


class Listener:
    def __init__(self, descriptor: int, guard: WriteGuard, mounted: Mounted | None) -> None:
        self.descriptor, self._guard, self._mounted = descriptor, guard, mounted
        self._calls = syscalls.by_number()
        with suppress(OSError):  # wake both sides on one core, from Linux 6.6
            fcntl.ioctl(descriptor, _SET_FLAGS, 1)

    def answer(self) -> None:
        """Handle one pending system call."""
        request = bytearray(80)
        with suppress(FileNotFoundError, InterruptedError):  # a signal has ended the call
            fcntl.ioctl(self.descriptor, _RECEIVE, request)
            id, pid, _, number, _, _, *arguments = struct.unpack("QIIiIQ6Q", request)
            try:
                error = self._decide(pid, self._calls[number], arguments)
            except OSError as failure:  # such as a full disk while replacing a link with a copy
                error = failure.errno or errno.EIO
            go_on = error is None
            fcntl.ioctl(self.descriptor, _SEND, struct.pack("QqiI", id, 0, -(error or 0), go_on))

    def _decide(self, pid: int, call: syscalls.Syscall, arguments: list[int]) -> int | None:
        """The call's error number, 0 if it has been done here, or `None` to let it go on."""
        flags = 0 if call.flags is None else arguments[call.flags]
        try:
            if call.kind == "open_how":
                flags = int.from_bytes(_read(pid, flags, 8), "little")
            paths = [_path(pid, operand, arguments) for operand in call.operands]
        except (OSError, OverflowError):  # a bad address, or a program that hides its memory
            return None
        if paths == [_SELF_TEST]:
            return errno.EEXIST
        changes = [operand.change for operand in call.operands]
        mode = os.O_WRONLY if call.kind == "truncate" else 0
        if call.kind.startswith("open"):
            change = change_by_open(flags)
            if change is None or flags & os.O_TMPFILE == os.O_TMPFILE:
                return None
            changes, mode = [change], flags
        elif call.kind != "rename" and flags & _AT_SYMLINK_NOFOLLOW:
            changes = [Change.REMOVE]
        landed: list[str] = []
        for path, change in zip(paths, changes, strict=True):
            real = self._guard.before(path, change, pid, mode)
            if real is None:
                if call.kind == "link" and not landed:  # so that the program copies it instead
                    return errno.EXDEV
                return errno.EACCES
            landed.append(real)
        if call.kind == "symlink":
            self._guard.own_links.add(landed[0])
        if call.kind == "rename":
            return self._rename(pid, landed[0], landed[1], flags & 0xFFFFFFFF)
        if (
            self._mounted
            and call.kind == "link"
            and _is_plain_file(paths[0])
            and not os.path.lexists(paths[1])
        ):
            self._mounted.link(*landed)
            return 0
        if self._mounted and self._mounted.pretends(landed[0], changes[0]):
            return 0
        return None

    def _rename(self, pid: int, source: str, target: str, flags: int) -> int | None:
        guard = self._guard
        if source in guard.own_links:
            guard.own_links.add(target)
        plain = not flags or (flags == _RENAME_NOREPLACE and not os.path.lexists(target))
        zones = {guard.zone(source), guard.zone(target)}
        if not (self._mounted and plain and zones - {"outside", "system"}):
            return None
        self._mounted.rename(source, target, pid, may_copy=not guard.holds_shared(source))
        return 0


def _path(pid: int, operand: syscalls.Operand, arguments: list[int]) -> str:
    name = ""
    if operand.path is not None and arguments[operand.path]:
        name = os.fsdecode(_read(pid, arguments[operand.path], 4096).partition(b"\0")[0])
    if name.startswith("/"):
        return name
    folder = _AT_FDCWD
    if operand.folder is not None:
        folder = ctypes.c_int(arguments[operand.folder]).value
    if folder == _AT_FDCWD:
        start = os.readlink(f"/proc/{pid}/cwd")
    else:
        start = os.readlink(f"/proc/{pid}/fd/{folder}")
    if not start.startswith("/"):  # a pipe or a socket
        return "/dev/null"
    return f"{start}/{name}" if name else start


def _is_plain_file(path: str) -> bool:
    return os.path.isfile(path) and not (os.path.islink(path) or path.startswith("/proc/"))


def _read(pid: int, address: int, most: int) -> bytes:
    memory = os.open(f"/proc/{pid}/mem", os.O_RDONLY)
    try:
        return os.pread(memory, most, address)
    finally:
        os.close(memory)
