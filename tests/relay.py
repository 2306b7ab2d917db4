"""A relay on loopback, between a browser and a server, whose connections a test can cut."""

import socket
import socketserver
import threading
from contextlib import suppress


class Relay:
    def __init__(self):
        self._upstream, self._sockets = None, set()
        self._flowing = threading.Event()
        self._server = socketserver.ThreadingTCPServer(("127.0.0.1", 0), self._carry)
        self._server.daemon_threads = True
        self._server.socket.listen(128)
        self.port = self._server.server_address[1]
        threading.Thread(target=self._server.serve_forever, daemon=True).start()

    def connect(self, port):
        self._upstream = port
        self._flowing.set()

    def stall(self):
        """Carry nothing until `connect`, but close nothing either."""
        self._flowing.clear()

    def cut(self):
        """Drop every connection, and every new one until `connect`."""
        self._upstream = None
        _shut(*self._sockets)

    def close(self):
        self.cut()
        self._server.shutdown()
        self._server.server_close()

    def _carry(self, near, *_):
        if (port := self._upstream) is None:
            return
        with suppress(OSError), socket.create_connection(("127.0.0.1", port)) as far:
            self._sockets.add(near)
            for end in (near, far):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            threading.Thread(target=self._pump, args=(near, far), daemon=True).start()
            self._pump(far, near)
            self._sockets.discard(near)

    def _pump(self, source, sink):
        with suppress(OSError):
            while data := source.recv(65536):
                self._flowing.wait()
                sink.sendall(data)
        _shut(source, sink)


def _shut(*ends):
    for end in ends:
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
