"""Sends a model's sample to a task. It needs only locust, and a key in NDSERVE_API_KEY if any.

locust -f deploy/locustfile.py --host http://127.0.0.1:8080 --model digits --task classify
"""

import logging
import os
from urllib.parse import quote

import msgpack
from locust import FastHttpUser, events, task

_MSGPACK = "application/msgpack"
_TASKS = "predict", "classify", "detect", "embed", "rerank"


@events.init_command_line_parser.add_listener
def add_flags(parser):
    parser.add_argument("--model", default="digits", env_var="LOCUST_MODEL", help="its name")
    parser.add_argument("--task", default="predict", env_var="LOCUST_TASK", choices=_TASKS)


def make_rerank_body(sample):
    """A reranker's sample has pairs of one query and a document, which rerank takes apart."""
    match msgpack.unpackb(sample):
        case {"inputs": [[str(query), str()], *_] as pairs}:
            return msgpack.packb({"query": query, "documents": [pair[1] for pair in pairs]})
    # The model is no reranker, which the server will say.
    return sample


class Caller(FastHttpUser):
    """With no `wait_time`, each user sends its next request as soon as it is answered."""

    def on_start(self):
        self.client.base_url = self.host.rstrip("/")
        options = self.environment.parsed_options
        self.path, self.route = f"/models/{quote(options.model, safe='')}", options.task
        self.headers = {"Accept": _MSGPACK, "Content-Type": _MSGPACK}
        for key in os.environ.get("NDSERVE_API_KEY", "").split()[:1]:
            self.headers["Authorization"] = f"Bearer {key}"
        self.body = None

    @task
    def call(self):
        if self.body:
            self.client.post(f"{self.path}/{self.route}", data=self.body, headers=self.headers)
            return
        sample = self.client.get(f"{self.path}/sample", headers=self.headers)
        if sample.status_code == 200:
            body = sample.content
            self.body = make_rerank_body(body) if self.route == "rerank" else body
        elif 400 <= sample.status_code < 500:
            # A wrong name or key, which asking again would not mend.
            logging.error("%s/sample: %s", self.path, sample.text)
            self.environment.runner.quit()
