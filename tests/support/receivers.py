"""A real webhook and a real mail server on 127.0.0.1, for Apprise to deliver to."""

import email
import email.policy
import json
import threading
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer


@dataclass
class Receiver:
    url: str = ""
    port: int = 0
    #: Each as its title, a line feed, and its body.
    messages: list = field(default_factory=list)
    #: The same, as parsed JSON or as an `EmailMessage`.
    received: list = field(default_factory=list)
    #: While true, it refuses every message.
    down: bool = False

    @property
    def titles(self):
        return [message.partition("\n")[0] for message in self.messages]


@contextmanager
def _listening(handler, url):
    with ThreadingTCPServer(("127.0.0.1", 0), handler) as server:
        port = server.server_address[1]
        server.receiver = Receiver(url.format(port=port), port)
        thread = threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True)
        thread.start()
        try:
            yield server.receiver
        finally:
            server.shutdown()
            thread.join()


class _Hook(BaseHTTPRequestHandler):
    def do_POST(self):
        receiver = self.server.receiver
        posted = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        if not receiver.down:
            receiver.received.append(posted)
            receiver.messages.append(f"{posted.get('title', '')}\n{posted.get('message', '')}")
        self.send_response(503 if receiver.down else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


class _Mail(StreamRequestHandler):
    def handle(self):
        receiver = self.server.receiver
        self.wfile.write(b"220 ready\r\n")
        for line in self.rfile:
            verb = line[:4].upper()
            if verb == b"QUIT":
                self.wfile.write(b"221 bye\r\n")
                return
            if verb == b"MAIL" and receiver.down:
                self.wfile.write(b"451 try later\r\n")
                continue
            if verb == b"DATA":
                self.wfile.write(b"354 go on\r\n")
                self._take(receiver)
            self.wfile.write(b"250 ok\r\n")

    def _take(self, receiver):
        lines = []
        while (line := self.rfile.readline()) not in (b".\r\n", b""):
            lines.append(line.removeprefix(b"."))
        mail = email.message_from_bytes(b"".join(lines), policy=email.policy.default)
        receiver.received.append(mail)
        body = mail.get_body(("plain", "html")).get_content().replace("\r\n", "\n")
        receiver.messages.append(f"{mail['Subject']}\n{body}")


def webhook():
    return _listening(_Hook, "json://127.0.0.1:{port}/hook/s3cret-token")


def smtp():
    return _listening(_Mail, "mailto://127.0.0.1:{port}?smtp=127.0.0.1&from=gate@example.com&to=oncall@example.com")
