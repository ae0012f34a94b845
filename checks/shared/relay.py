"""Stands between clients and a server on loopback, to count round trips and to lose messages."""

from __future__ import annotations

import contextlib
import socket
import threading
import time


class Relay:
    """Each answer waits for `delay` seconds, so that all of a pipeline has been sent by then.

    `lose_request` and `lose_answer` are bytes. The first request that has them is lost with its
    connection, or else its answer is. One that has `hold_request` waits until that is unset.
    """

    def __init__(self, port: int, delay: float = 0.0) -> None:
        self.server_port, self.delay = port, delay
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port: int = self.listener.getsockname()[1]
        self.lose_request: bytes | None = None
        self.lose_answer: bytes | None = None
        self.hold_request: bytes | None = None
        self.is_holding = threading.Event()
        # What was sent in each round trip.
        self.round_trips: list[bytes] = []
        self.sockets: list[socket.socket] = []
        threading.Thread(target=self.accept, daemon=True).start()

    def __enter__(self) -> Relay:  # noqa: PYI034
        return self

    def __exit__(self, *_: object) -> None:
        self.cut()
        self.listener.close()

    def cut(self) -> None:
        """Ends every connection that there is now."""
        while self.sockets:
            with contextlib.suppress(OSError):
                self.sockets.pop().shutdown(socket.SHUT_RDWR)

    def accept(self) -> None:
        with contextlib.suppress(OSError):
            while True:
                client = self.listener.accept()[0]
                server = socket.create_connection(("127.0.0.1", self.server_port))
                self.sockets += [client, server]
                link = Link(self, client, server)
                for way in (link.requests, link.answers):
                    threading.Thread(target=way, daemon=True).start()


class Link:
    """One client's connection."""

    def __init__(self, relay: Relay, client: socket.socket, server: socket.socket) -> None:
        self.relay, self.client, self.server = relay, client, server
        for end in (client, server):
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.is_answered, self.is_doomed = True, False

    def close(self) -> None:
        for end in (self.client, self.server):
            with contextlib.suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)

    def requests(self) -> None:
        relay = self.relay
        with contextlib.suppress(OSError):
            while request := self.client.recv(1 << 20):
                if relay.lose_request and relay.lose_request in request:
                    relay.lose_request = None
                    break
                while (held := relay.hold_request) and held in request:
                    relay.is_holding.set()
                    time.sleep(0.05)
                if relay.lose_answer and relay.lose_answer in request:
                    relay.lose_answer, self.is_doomed = None, True
                if self.is_answered or not relay.round_trips:
                    relay.round_trips.append(b"")
                relay.round_trips[-1] += request
                self.is_answered = False
                self.server.sendall(request)
        self.close()

    def answers(self) -> None:
        with contextlib.suppress(OSError):
            while answer := self.server.recv(1 << 20):
                if self.is_doomed:
                    time.sleep(0.5)
                    break
                if not self.is_answered:
                    time.sleep(self.relay.delay)
                self.is_answered = True
                self.client.sendall(answer)
        self.close()
