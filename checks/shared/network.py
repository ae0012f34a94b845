"""Hosts in network namespaces, each with a link to one more that has the servers. It takes root.

The servers listen on an address of their namespace's loopback, which is routed over the links alone.
"""

from __future__ import annotations

import contextlib
import os
import subprocess
from collections.abc import Iterator

SERVER_ADDRESS = "127.10.0.1"


def inside(namespace: str) -> list[str]:
    return ["ip", "netns", "exec", namespace]


def run(namespace: str, script: str) -> None:
    subprocess.run([*inside(namespace), "sh", "-ec", script], check=True)


class Network:
    def __init__(self, count: int) -> None:
        self.servers = f"tamis-{os.getpid()}-servers"
        self.hosts = [f"tamis-{os.getpid()}-host{number}" for number in range(count)]

    @contextlib.contextmanager
    def made(self) -> Iterator[None]:
        with contextlib.ExitStack() as stack:
            for namespace in [self.servers, *self.hosts]:
                subprocess.run(["ip", "netns", "add", namespace], check=True)
                stack.callback(subprocess.run, ["ip", "netns", "delete", namespace], check=True)
                routed = "echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet"
                run(namespace, f"ip link set lo up; {routed}")
            for number, host in enumerate(self.hosts):
                run(
                    self.servers,
                    f"""ip link add link{number} type veth peer name link0 netns {host}
                    ip address add 10.77.{number}.1/24 dev link{number}
                    ip link set link{number} up""",
                )
                run(
                    host,
                    f"""ip address del 127.0.0.1/8 dev lo; ip address add 127.0.0.1/32 dev lo
                    ip address add 10.77.{number}.2/24 dev link0; ip link set link0 up
                    ip route add {SERVER_ADDRESS} via 10.77.{number}.1""",
                )
            yield

    def set_link(self, number: int, is_up: bool) -> None:
        """While it is down, neither end hears anything of the other."""
        run(self.servers, f"ip link set link{number} {'up' if is_up else 'down'}")
