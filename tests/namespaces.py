"""Processes that must see no network but loopback: Ray probes cloud addresses by itself."""

import os
import shutil
import subprocess
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

import psutil
import pytest
from harness import wait_for

UNSHARE = ["unshare"] if os.geteuid() == 0 else ["unshare", "--map-root-user"]
RAY = Path(sys.executable).with_name("ray")


def require(*kinds):
    if not shutil.which("ip") or subprocess.run([*UNSHARE, *kinds, "true"]).returncode:
        pytest.skip("needs namespaces: install util-linux and iproute2, and allow user namespaces")


def kill_tree(process):
    with suppress(psutil.NoSuchProcess):
        top = psutil.Process(process.pid)
        for each in [top, *top.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess):
                each.kill()
    process.wait()


class Loopback:
    """A network namespace. A command runs in it when it starts with `enter`."""

    def __init__(self):
        require("--net")
        self._holder = subprocess.Popen(
            [*UNSHARE, "--net", "sh", "-c", "ip link set lo up && echo up && exec cat"],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
        )
        assert self._holder.stdout.readline() == b"up\n"
        user = ["--user", "--preserve-credentials"] if UNSHARE[1:] else []
        self.enter = ["nsenter", f"--target={self._holder.pid}", *user, "--net"]
        links = subprocess.check_output([*self.enter, "ip", "-brief", "link", "show", "up"])
        assert [line.split()[0] for line in links.splitlines()] == [b"lo"]

    def close(self):
        self._holder.communicate()


class RayCluster(Loopback):
    """A head and further nodes, with a CPU each. To them, the folder `hidden` is empty."""

    address = "127.0.0.2:6379"  # Ray would swap 127.0.0.1 for the machine's address

    def __init__(self, hidden):
        super().__init__()
        self._hidden, self._home = hidden, tempfile.mkdtemp(prefix="ray", dir="/tmp")
        self.enter += ["env", f"RAY_TMPDIR={self._home}", "RAY_USAGE_STATS_ENABLED=0"]
        self.enter += ["RAY_AUTH_MODE=token"]
        self.enter += [f"RAY_AUTH_TOKEN={os.urandom(16).hex()}"]
        self.nodes = []

    def add_node(self, *options):
        role = ["--head", "--port=6379", "--include-dashboard=false"]
        role = [f"--address={self.address}"] if self.nodes else role
        role += [f"--node-ip-address=127.0.0.{len(self.nodes) + 2}"]
        start = [RAY, "start", "--block", "--num-cpus=1", "--object-store-memory=80000000"]
        hide = ["unshare", "--mount", "sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"']
        log = Path(self._home, f"node-{len(self.nodes)}.log")
        with open(log, "w") as output:
            node = subprocess.Popen(
                [*self.enter, "PYTHONUNBUFFERED=1", *hide, self._hidden, *start, *role, *options],
                cwd="/",
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
        self.nodes.append(node)
        wait_for(lambda: "--block" in log.read_text() or node.poll() is not None, 180)
        assert node.poll() is None, log.read_text()
        return node

    def close(self):
        for node in reversed(self.nodes):
            if node.poll() is None:
                kill_tree(node)
        shutil.rmtree(self._home, ignore_errors=True)
        super().close()
