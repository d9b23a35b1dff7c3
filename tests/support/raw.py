"""HTTP over a bare socket, for what a well-behaved client would never send."""

import http.client
import json
import socket


def connect(server):
    return socket.create_connection(("127.0.0.1", server.base_url.port), timeout=60)


def post(path, body, *headers, length=None):
    body = body if isinstance(body, bytes) else json.dumps(body).encode()
    lines = [f"POST {path} HTTP/1.1", "Host: localhost", *headers]
    if not any(header.startswith("Content-Type") for header in headers):
        lines.append("Content-Type: application/json")
    lines.append(f"Content-Length: {len(body) if length is None else length}")
    return "\r\n".join([*lines, "", ""]).encode() + body


def answer(connection):
    """The status and the JSON body."""
    response = http.client.HTTPResponse(connection)
    response.begin()
    return response.status, json.loads(response.read())


def spin(steps, query=""):
    """A request to the model of `write_spinner`."""
    body = {"dtype": "int64", "shape": [1], "data": [steps]}
    return post(f"/models/spinner/predict{query}", body)


FOR_EVER = 10**15
