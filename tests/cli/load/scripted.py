"""A server on loopback that has one model under a prefix, and answers as a test tells it to."""

import itertools
import json
import threading
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

INPUT = {"name": "x", "dtype": "float32", "shape": [-1, 2], "example_shape": [1, 2]}
METADATA = json.dumps({"version": "1", "inputs": [INPUT]}).encode()


def reply(status=200, body=b"{}", *headers):
    lines = [f"HTTP/1.1 {status} Whatever", f"Content-Length: {len(body)}", *headers, "", ""]
    return "\r\n".join(lines).encode() + body


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"

    def do_GET(self):
        found = self.path.startswith("/ml/models/m")
        self.wfile.write(reply(200, METADATA if found else b"<h1>Welcome</h1>"))

    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        number = next(self.server.numbers)
        self.server.requests.append((self.path, self.headers, body))
        answer = self.server.script(number) if number else reply()
        self.close_connection = not answer or b"Connection: close" in answer
        with suppress(OSError):
            self.wfile.write(answer)


class _Server(ThreadingHTTPServer):
    request_queue_size = 128

    def handle_error(self, request, address):
        """The generator resets connections when it gives up on them."""


@contextmanager
def scripted(script):
    """`script` has a request's number, from 1 after the trial one, and gives bytes to answer."""
    with _Server(("127.0.0.1", 0), _Handler) as server:
        server.script, server.numbers, server.requests = script, itertools.count(), []
        server.url = f"http://127.0.0.1:{server.server_port}/ml"
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        try:
            yield server
        finally:
            server.shutdown()
