"""A line to a server on 127.0.0.1 that loses what a test tells it to."""

import socket
import threading
from contextlib import suppress
from select import select

from tests.support.services import HOST

#: The server never gets the request. The server does its work, and the client hears nothing.
REQUEST, REPLY = "request", "reply"
#: The client gets the start of the reply. The client is cut off, and the server is not told.
PART, UNNOTICED = "part", "unnoticed"


class Proxy:
    def __init__(self, port, tls=None):
        self._tls = tls
        self._server, self._listener = (HOST, port), socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]
        #: Given the bytes that a client sends, says what is lost, if anything.
        self.lose = lambda sent: None
        self.lost, self.down, self._sockets = 0, False, []

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        self._cut(self._listener)
        self.cut()

    def cut(self):
        for each in self._sockets[:]:
            self._cut(each)

    def once(self, marker, what):
        """Lose that of the next request which holds these bytes."""
        before = self.lost
        self.lose = lambda sent: what if marker in sent and self.lost == before else None

    def _cut(self, end):
        with suppress(OSError):
            end.shutdown(socket.SHUT_RDWR)
        end.close()

    def _accept(self):
        with suppress(OSError):
            while True:
                threading.Thread(target=self._carry, args=self._listener.accept()[:1], daemon=True).start()

    def _carry(self, client):
        ends, fate, passed = [client], None, 0
        with suppress(OSError, ValueError):
            if self._tls:
                ends[0] = client = self._tls.wrap_socket(client, server_side=True)
            ends.append(server := socket.create_connection(self._server))
            for each in ends:
                each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            self._sockets += ends
            while (data := (end := select(ends, [], [])[0][0]).recv(1 << 16)) and not self.down:
                if end is client:
                    if not fate and (fate := self.lose(data)):
                        self.lost += 1
                    if fate in (REQUEST, UNNOTICED):
                        break
                    server.sendall(data)
                elif fate == REPLY and data != b"HTTP/1.1 100 Continue\r\n\r\n":
                    break
                else:
                    client.sendall(data)
                    if fate == PART and (passed := passed + len(data)) > 200_000:
                        break
        for each in ends[:1] if fate == UNNOTICED else ends:
            self._cut(each)
