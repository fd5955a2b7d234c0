"""A network that a chaos run may break, made of namespaces of its own. It needs Linux.

The run first moves into a new namespace, which has no way out. The brokers and the judge listen
there, at HUB. Each worker gets another namespace, joined to that one by a veth pair. None has a
name, so they all vanish with their processes, and the machine's own network is never changed.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from contextlib import ExitStack, contextmanager
from ipaddress import ip_address

from tests.support.topics import wait_until

HUB = "10.77.0.1"
# Each program, and its Debian package.
_PROGRAMS = {"unshare": "util-linux", "nsenter": "util-linux", "ip": "iproute2", "nft": "nftables"}
_LEFT = "CHAOS_LEFT_NAMESPACE"


class NetworkUnavailable(Exception):
    """This machine lacks, or refuses, what it takes to make namespaces."""


def move_into_a_namespace(module):
    """Start this program again in a new namespace. It returns only in the one that is there."""
    if _LEFT in os.environ:
        return
    os.environ["PATH"] += f"{os.pathsep}/usr/sbin"
    if absent := {package for name, package in _PROGRAMS.items() if not shutil.which(name)}:
        raise NetworkUnavailable(f"it needs Linux, with {' and '.join(sorted(absent))}")
    unshare = ["unshare", "--net", *(["--user", "--map-root-user"] if os.geteuid() else [])]
    _run(*unshare, "true")
    # No proxy can be reached from there.
    environment = os.environ | {_LEFT: _namespace("self"), "no_proxy": "*", "NO_PROXY": "*"}
    os.execvpe("unshare", [*unshare, sys.executable, "-m", module, *sys.argv[1:]], environment)


class Network(ExitStack):
    def __init__(self):
        super().__init__()
        here = _namespace("self")
        if os.environ.get(_LEFT, here) == here or json.loads(_run("ip", "-json", "route")):
            raise NetworkUnavailable("this process is not in a new namespace of its own")
        _run("ip", "link", "set", "lo", "up")
        _run("ip", "address", "add", f"{HUB}/32", "dev", "lo")
        self.hosts = []

    def add_host(self):
        number = len(self.hosts) + 1
        # It holds the namespace until its input closes, which it does when we end in any way.
        holder = self.enter_context(
            subprocess.Popen(["unshare", "--net", "cat"], stdin=subprocess.PIPE)
        )
        wait_until(lambda: _namespace(holder.pid) != _namespace("self"))
        host, link = Host(str(ip_address(HUB) + number), holder.pid), f"host{number}"
        _run(*f"ip link add name {link} type veth peer name hub netns {holder.pid}".split())
        for enter, device, own, peer in (
            ((), link, HUB, host.address),
            (host.enter, "hub", host.address, HUB),
        ):
            _run(*enter, "ip", "address", "add", own, "peer", peer, "dev", device)
            _run(*enter, "ip", "link", "set", device, "up")
        _run(*host.enter, "ip", "link", "set", "lo", "up")
        self.hosts.append(host)
        return host


class Host:
    def __init__(self, address, pid):
        self.address, self.dropped = address, 0
        self.enter = ("nsenter", f"--net=/proc/{pid}/ns/net")
        """Runs the command after it on this host."""

    @contextmanager
    def losing(self, ports, *, sent, received):
        """Lose these percentages of the packets to and from some of the hub's ports. They are
        dropped where they arrive, so that the sender learns nothing, as on a real network."""
        ports, table = ", ".join(map(str, ports)), f"ip chaos_{self.address.replace('.', '_')}"
        sides = [
            ((), f"ip saddr {self.address} tcp dport {{ {ports} }}", sent),
            (self.enter, f"tcp sport {{ {ports} }}", received),
        ]
        sides = [side for side in sides if side[2]]
        for enter, match, percent in sides:
            rule = f"{match} numgen random mod 100 <= {percent - 1} counter drop"
            chain = f"chain arriving {{ type filter hook input priority 0; {rule}; }}"
            _run(*enter, "nft", f"table {table} {{ {chain}; }}")
        yield
        for enter, *_ in sides:
            listed = _run(*enter, "nft", f"list table {table}")
            self.dropped += int(re.search(r"counter packets (\d+)", listed)[1])
            _run(*enter, "nft", f"delete table {table}")


def _namespace(pid):
    return os.readlink(f"/proc/{pid}/ns/net")


def _run(*command):
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise NetworkUnavailable(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout
