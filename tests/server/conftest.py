from contextlib import contextmanager

import httpx
import pytest

from tests.support.server import serving


def repeat_inferences(server):
    """A model's first request is never fast, and its third is the first to reuse a template. So
    each is sent three times, and has to get the same answer."""
    send = server.send

    def thrice(request, **options):
        answer = send(request, **options)
        if (
            request.url.path.endswith(("/predict", "/infer"))
            and "/counted/" not in request.url.path
            and isinstance(request.stream, httpx.ByteStream)
            and len(request.content) <= 1 << 22
            and answer.status_code < 500
        ):
            first = answer
            for _ in range(2):
                answer = send(request, **options)
                assert (answer.status_code, answer.content) == (first.status_code, first.content)
                assert sorted(answer.headers) == sorted(first.headers)
        return answer

    server.send = thrice


@pytest.fixture(scope="module", params=["fast", "ordinary"])
def serving_each_way(request):
    """As `serving`, once with the fast path and once without."""

    @contextmanager
    def serve(*arguments, **options):
        flags = ["--no-fast-path"] if request.param == "ordinary" else []
        with serving(*arguments, *flags, **options) as server:
            if request.param == "fast":
                repeat_inferences(server)
            yield server

    return serve
