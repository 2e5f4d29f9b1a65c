"""Commands as an unprivileged user, on a system that forbids some of what trialrun would use.

`python systems.py CALLS COMMAND...` fails those system calls, as a container's profile does.
"""

import ctypes
import errno
import os
import struct
import sys

_NUMBERS = {"x86_64": {"unshare": 272, "seccomp": 317}, "aarch64": {"unshare": 97, "seccomp": 277}}
_FORBIDDEN = {
    "overlay": "",
    "copies": "unshare",
    "overlay, unwatched": "seccomp",
    "copies, unwatched": "unshare,seccomp",
}
SYSTEMS = list(_FORBIDDEN)
WATCHED = ["overlay", "copies"]
# The command, but a folder of over 50 entries is too large to mirror, and 1 MB too much to copy.
ON_A_BUDGET = [
    sys.executable,
    "-c",
    "import runpy; from trialrun._exec.workdir.plan import copies, project;"
    "project.BUDGET = copies.CopyBudget(entries=50, bytes=10**6);"
    "runpy.run_module('trialrun', run_name='__main__')",
]


def on(system):
    """What starts a command there, as user 1000 with no capability."""
    from namespaces import require

    require("--user")
    user = ["unshare", "--user", "--map-user=1000", "--map-group=1000"]
    return [*user, sys.executable, "-S", __file__, _FORBIDDEN[system]]


def forbid(names):
    program = [(0x20, 0, 0, 0)]  # load the call's number
    for name in names:
        program += [(0x15, 0, 1, _NUMBERS[os.uname().machine][name])]
        program += [(0x06, 0, 0, 0x50000 | errno.EPERM)]
    program += [(0x06, 0, 0, 0x7FFF0000)]
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *each) for each in program))
    prctl, word = ctypes.CDLL(None).prctl, ctypes.c_ulong
    assert prctl(38, word(1), word(0), word(0), word(0)) == 0
    assert prctl(22, word(2), struct.pack("HP", len(program), ctypes.addressof(code))) == 0


if __name__ == "__main__":
    if sys.argv[1]:
        forbid(sys.argv[1].split(","))
    os.execvp(sys.argv[2], sys.argv[2:])
