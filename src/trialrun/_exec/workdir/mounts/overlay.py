"""Mounting an overlay on the project, in a mount namespace that ends with the trial.

Every write to it, by any path or program, lands in an upper folder. The frozen source is a layer
in memory, so a trial that is killed leaves no copy of it.
"""

from __future__ import annotations

import ctypes
import os
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TypedDict

from trialrun._exec.workdir.frozen import Frozen, write_frozen
from trialrun._exec.workdir.links import copy_folder_stat, is_within

_NEW_MOUNTS, _NEW_USER = 0x00020000, 0x10000000
_READ_ONLY, _REMOUNT, _BIND, _RECURSIVE, _SLAVE = 1, 32, 4096, 16384, 1 << 19
_CAPABILITIES_3 = 0x20080522

_libc = ctypes.CDLL(None, use_errno=True)


class Layers(TypedDict):
    real: str
    place: str  # the mount point where the trial works; also mounted over `real`
    upper: str
    work: str


class Mounts(TypedDict):
    layers: list[Layers]
    memory: str  # an empty folder, for the frozen source
    frozen: dict[str, Frozen]  # by real path, as are the rest
    links: dict[str, str]  # relative links out of the project, with their absolute targets
    shared: list[str]
    uncovered: list[str]  # reached by their real paths alone, as the runs folder is


@contextmanager
def _own_mounts() -> Iterator[None]:
    """Enter a mount namespace, and allow mounts meanwhile. The process must have one thread."""
    user, group = os.geteuid(), os.getegid()
    if user == 0:  # in a user namespace, root would lose its access to other users' files
        _check(_libc.unshare(_NEW_MOUNTS), "a mount namespace")
    else:
        _check(_libc.unshare(_NEW_USER | _NEW_MOUNTS), "a user namespace")
        maps = {"setgroups": "deny", "uid_map": f"{user} {user} 1", "gid_map": f"{group} {group} 1"}
        for name, text in maps.items():
            with open(f"/proc/self/{name}", "w") as file:
                file.write(text)
    _mount("none", "/", "", _RECURSIVE | _SLAVE)  # what is mounted outside later still shows here
    yield
    if user != 0:  # a new namespace grants every capability, such as to write a read-only file
        _check(_libc.capset(struct.pack("Ii", _CAPABILITIES_3, 0), bytes(24)), "capabilities")


@_own_mounts()
def cover_files(copies: Mapping[str, str]) -> None:
    """For this process and its children, each path is its copy."""
    for path, copy in copies.items():
        _mount(copy, path, "", _BIND)


@_own_mounts()
def enter(mounts: Mounts) -> None:
    _mount("tmpfs", mounts["memory"], "tmpfs", 0, "mode=700")
    opened: list[int] = []

    def held(path: str) -> str:
        """A /proc path that still reaches `path` once it is mounted over, and needs no quoting."""
        opened.append(os.open(path, os.O_PATH))
        return f"/proc/self/fd/{opened[-1]}"

    uncovered = {path: held(path) for path in mounts["uncovered"]}
    covers = {}
    for number, layers in enumerate(mounts["layers"]):
        real, place, frozen = layers["real"], layers["place"], f"{mounts['memory']}/{number}"
        _fill(frozen, real, mounts)
        options = f"lowerdir={held(frozen)}:{held(real)},upperdir={held(layers['upper'])}"
        options += f",workdir={held(layers['work'])},userxattr,index=off"
        _mount("overlay", place, "overlay", 0, options)
        for path in mounts["shared"]:
            if is_within(path, real):
                _share(path[len(real) :], real, place, frozen)
        covers[real] = held(place)
    for real, source in (*covers.items(), *uncovered.items()):
        _mount(source, real, "", _BIND | _RECURSIVE)
    for descriptor in opened:
        os.close(descriptor)


def _fill(layer: str, real: str, mounts: Mounts) -> None:
    os.mkdir(layer)
    for path, file in mounts["frozen"].items():
        if is_within(path, real):
            write_frozen(layer + path[len(real) :], file)
    for path, target in mounts["links"].items():
        if is_within(path, real):
            place = layer + path[len(real) :]
            os.makedirs(os.path.dirname(place), exist_ok=True)
            os.symlink(target, place)
    for folder, _, _ in os.walk(layer):  # the top layer gives a folder its mode and its time
        copy_folder_stat(real + folder[len(layer) :], folder)


def _share(path: str, real: str, place: str, frozen: str) -> None:
    """Bind-mount a shared path. Code in it, such as a package named `data`, stays frozen."""
    _mount(real + path, place + path, "", _BIND | _RECURSIVE)
    for folder, _, names in os.walk(frozen + path):
        for file in (f"{folder}/{name}" for name in names):
            target = place + file[len(frozen) :]
            if os.path.isfile(target):
                _mount(file, target, "", _BIND)
                _mount("none", target, "", _REMOUNT | _BIND | _READ_ONLY)


def _mount(source: str, target: str, kind: str, flags: int, options: str = "") -> None:
    words = (os.fsencode(each) for each in (source, target, kind))
    _check(_libc.mount(*words, ctypes.c_ulong(flags), options.encode()), f"{kind or 'a'} mount")


def _check(result: int, what: str) -> None:
    if result:
        raise OSError(ctypes.get_errno(), f"{what}: {os.strerror(ctypes.get_errno())}")
