"""Sends a model's sample to predict. It needs only locust, and a key in NDSERVE_API_KEY if any.

locust -f deploy/locustfile.py --host http://127.0.0.1:8080 --model digits
"""

import logging
import os
from urllib.parse import quote

from locust import FastHttpUser, events, task

_MSGPACK = "application/msgpack"


@events.init_command_line_parser.add_listener
def add_flags(parser):
    parser.add_argument("--model", default="digits", env_var="LOCUST_MODEL", help="its name")


class Caller(FastHttpUser):
    """With no `wait_time`, each user sends its next request as soon as it is answered."""

    def on_start(self):
        self.client.base_url = self.host.rstrip("/")
        self.path = f"/models/{quote(self.environment.parsed_options.model, safe='')}"
        self.headers = {"Accept": _MSGPACK, "Content-Type": _MSGPACK}
        for key in os.environ.get("NDSERVE_API_KEY", "").split()[:1]:
            self.headers["Authorization"] = f"Bearer {key}"
        self.body = None

    @task
    def predict(self):
        if self.body:
            self.client.post(f"{self.path}/predict", data=self.body, headers=self.headers)
            return
        sample = self.client.get(f"{self.path}/sample", headers=self.headers)
        if sample.status_code == 200:
            self.body = sample.content
        elif 400 <= sample.status_code < 500:
            # A wrong name or key, which asking again would not mend.
            logging.error("%s/sample: %s", self.path, sample.text)
            self.environment.runner.quit()
