"""The few routes of the Hugging Face Hub that a download uses, on loopback."""

import hashlib
import json
import re
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote, urlsplit

_ROUTE = re.compile(r"(?:/api/models)?/(\w+/[\w.-]+)/(revision|tree|resolve)/([^/]+)/?(.*)")


class Hub(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        # These hold each commit's files, and the commit of each name and revision.
        self.commits, self.revisions = {}, {}
        self.requests, self.downloads, self.agents = [], [], set()
        # With a token, every repository is gated. A path that holds `broken` gets an error.
        self.token = self.broken = None

    def publish(self, name, folder, revision="main"):
        paths = sorted(path for path in folder.rglob("*") if path.is_file())
        files = {path.relative_to(folder).as_posix(): path.read_bytes() for path in paths}
        commit = _hash(repr(files).encode())
        self.commits[commit] = files
        self.revisions.setdefault(name, {}).update({revision: commit, commit: commit})
        return commit


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub = self.server
        hub.requests.append(self.path)
        hub.agents.add(self.headers["user-agent"])
        found = _ROUTE.fullmatch(urlsplit(self.path).path)
        if not found or (hub.broken and hub.broken in self.path):
            return self._send(400)
        name, route, revision, file = map(unquote, found.groups())
        if name not in hub.revisions:
            return self._send(401, {"X-Error-Code": "RepoNotFound"})
        if not (commit := hub.revisions[name].get(revision)):
            return self._send(404, {"X-Error-Code": "RevisionNotFound"})
        files = hub.commits[commit]
        if route == "revision":
            info = {"id": name, "sha": commit, "siblings": [{"rfilename": x} for x in files]}
            info["config"] = json.loads(files.get("config.json", "null"))
            return self._send(200, body=json.dumps(info).encode())
        if route == "tree":
            tree = [
                {"type": "file", "path": path, "size": len(data), "oid": _hash(data)}
                for path, data in files.items()
            ]
            return self._send(200, body=json.dumps(tree).encode())
        if hub.token and self.headers["authorization"] != f"Bearer {hub.token}":
            return self._send(401, {"X-Error-Code": "GatedRepo"})
        if self.command == "GET":
            hub.downloads.append(file)
        return self._send(200, {"X-Repo-Commit": commit, "ETag": _hash(files[file])}, files[file])

    do_HEAD = do_GET

    def _send(self, status, headers=None, body=b""):
        self.send_response(status)
        for key, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *_):
        pass


def _hash(data):
    return hashlib.sha1(data).hexdigest()


@contextmanager
def running_hub():
    with Hub() as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield hub
        finally:
            hub.shutdown()
