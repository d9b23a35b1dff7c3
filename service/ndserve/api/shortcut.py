"""Answers `predict` ahead of FastAPI's routing, which costs more than a small model's whole run."""

import re

from starlette.requests import ClientDisconnect
from starlette.types import ASGIApp, Receive, Scope, Send

from ndserve.api.failures import failure
from ndserve.api.inference import Inference
from ndserve.errors import NdserveError

_PREDICT = re.compile(r"/models/([^/]+)/predict")


class PredictShortcut:
    """ASGI middleware. It calls the route's own handler, and leaves the rest to the app."""

    def __init__(self, app: ASGIApp, inference: Inference) -> None:
        self._app = app
        self._inference = inference

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        plain_post = scope.get("method") == "POST" and not scope.get("root_path")
        match = _PREDICT.fullmatch(scope["path"]) if plain_post else None
        if match is None:
            await self._app(scope, receive, send)
            return
        try:
            answer = await self._inference.predict(match[1], scope, receive)
        except (NdserveError, ClientDisconnect) as error:
            await failure(error)(scope, receive, send)
            return
        headers = [
            (b"content-type", answer.media_type.encode()),
            (b"content-length", b"%d" % len(answer.body)),
        ]
        await send({"type": "http.response.start", "status": 200, "headers": headers})
        await send({"type": "http.response.body", "body": answer.body})
