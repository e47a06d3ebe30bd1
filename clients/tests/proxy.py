"""A proxy on loopback that spoils the connections that a test tells it to."""

import socket
from collections.abc import Callable, Iterator
from contextlib import suppress
from socketserver import BaseRequestHandler, ThreadingTCPServer
from threading import Thread

# Takes the chunks of the server's side of a connection, and gives those to pass on.
# The connection is closed when it ends.
Fault = Callable[[Iterator[bytes]], Iterator[bytes]]


def lose_reply(chunks: Iterator[bytes]) -> Iterator[bytes]:
    next(chunks)
    yield from ()


def fall_silent(chunks: Iterator[bytes]) -> Iterator[bytes]:
    """Passes on the first chunk, and then keeps the connection open and mute."""
    yield next(chunks)
    for _ in chunks:
        pass


def replace_reply(status: int) -> Fault:
    def fault(chunks: Iterator[bytes]) -> Iterator[bytes]:
        next(chunks)
        head = f"HTTP/1.1 {status} Fault\r\nConnection: close\r\nContent-Length: 6"
        yield f"{head}\r\n\r\n<html>".encode()

    return fault


def cut_in_message(number: int) -> Fault:
    """Ends a stream between the id of this message and the end of its data."""

    def fault(chunks: Iterator[bytes]) -> Iterator[bytes]:
        seen = 0
        for chunk in chunks:
            for line in chunk.splitlines(keepends=True):
                seen += line.startswith(b"data: ")
                if seen == number:
                    yield line[:20]
                    return
                yield line

    return fault


def receive(source: socket.socket) -> Iterator[bytes]:
    while chunk := source.recv(65536):
        yield chunk


def forward(chunks: Iterator[bytes], target: socket.socket) -> None:
    with suppress(OSError):
        for chunk in chunks:
            target.sendall(chunk)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


class Proxy(ThreadingTCPServer):
    """Each new connection takes the first of `faults`, if there is one."""

    daemon_threads = True

    def __init__(self, server_url: str) -> None:
        super().__init__(("127.0.0.1", 0), BaseRequestHandler)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"
        self.faults: list[Fault] = []
        self._server_port = int(server_url.rpartition(":")[2])
        Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def finish_request(self, request: object, client_address: object) -> None:
        assert isinstance(request, socket.socket)
        # A client may open a connection that it never uses.
        if not request.recv(1, socket.MSG_PEEK):
            return
        fault: Fault = self.faults.pop(0) if self.faults else iter
        with socket.create_connection(("127.0.0.1", self._server_port)) as server:
            Thread(target=forward, args=[receive(request), server], daemon=True).start()
            forward(fault(receive(server)), request)
