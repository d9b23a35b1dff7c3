"""The stages of `Pipeline.handle` for a request that needs no thread, and so never waits."""

from collections.abc import Sequence
from contextlib import suppress
from copy import copy
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

from ndserve.core.errors import Unavailable
from ndserve.core.results import Prediction
from ndserve.runtime.engine import Engine
from ndserve.runtime.session import Stop
from ndserve.server.context import RequestContext
from ndserve.server.endpoints.endpoint import LARGE_RESPONSE, Response
from ndserve.server.http.fast_path.heads import Head
from ndserve.server.http.fast_path.records import RecordTemplate
from ndserve.server.http.fast_path.templates import Buffer, ByteTemplate
from ndserve.server.http.transport import describe_request
from ndserve.server.pipeline import Pipeline
from ndserve.server.scheduling.queue import BatchInfo, ModelQueue
from ndserve.tasks.inputs import Inputs
from ndserve.tasks.tables import Table

if TYPE_CHECKING:
    from ndserve.server.http.fast_path.connection import FastConnection

_RESPONSE = (
    b"HTTP/1.1 200 OK\r\ncontent-type: %b\r\ncontent-length: %d\r\n%bx-request-id: %b\r\n\r\n%b"
)
# Making a template costs several requests, and some callers' bodies never fit the last one.
_MISSES_BETWEEN_TEMPLATES = 32
_KEYS_REMEMBERED = 64
# Nothing watches a deadline here, so the expected wait may be only this much of it.
_DEADLINE_SHARE = 0.1


@dataclass(slots=True)
class TemplateCacheEntry:
    """What is known of a model's requests with one `template_key`."""

    template: ByteTemplate | RecordTemplate | None = None
    # It describes the requests that fit the template.
    info: BatchInfo = field(init=False)
    misses: int = 0
    # Such a response would be computed twice each time, so these requests are not tried again.
    has_large_response: bool = False


_CACHES = WeakKeyDictionary[ModelQueue, dict[bytes, TemplateCacheEntry]]()


class FastRequest(RequestContext):
    """The context of a connection's HTTP requests, one after another, while their heads are equal.

    Making one does stages 1 and 2, whose results hold for each of those requests.
    """

    _template: ByteTemplate | RecordTemplate | None
    _id: bytes

    def __init__(self, pipeline: Pipeline, caller: "FastConnection", head: Head) -> None:
        pipeline.access.check(head.endpoint.task_type.permission, head.headers)
        # The stages have to be done again once the repository has changed.
        self.models = pipeline.repository.models
        super().__init__(pipeline.repository.find(head.model, head.version), head.query.timeout)
        if (queue := self.slot.queue) is None:
            raise Unavailable("the model is idle")
        self.use(queue)
        if (cache := _CACHES.get(queue)) is None or len(cache) > _KEYS_REMEMBERED:
            cache = _CACHES[queue] = {}
        if (entry := cache.get(head.template_key)) is None:
            # What was learnt of records holds for a body of any length.
            shared = cache.get(head.record_key)
            entry = cache[head.template_key] = copy(shared) if shared else TemplateCacheEntry()
        self._entry, self._cache = entry, cache
        self.head, self.began, self._caller, self._log = head, self.received, caller, pipeline.log
        # A plug-in's step may take any time, so it never runs on the event loop.
        has_steps = queue.engine.card.array_steps
        self._may_try = not has_steps and head.body_bytes <= pipeline.limits.max_body_bytes

    def is_likely_quick(self) -> bool:
        return (
            self._may_try
            and self.queue.was_short
            and not self._entry.has_large_response
            and self.queue.is_clear(self.loop_state, self.timeout * _DEADLINE_SHARE)
        )

    def prepare(self, body: Buffer) -> bool:
        """Do stages 3 to 6. Give False if one of them, or the run, needs a thread."""
        self.reserve(len(body))
        if self.admit(self.head.endpoint.route) is not self.queue:
            # The model has been evicted since this connection's last request.
            return False
        if (template := self._entry.template) and (values := template.read(body)):
            self._body, self._template, self.info = values, template, self._entry.info
            # The queue checks each batch again, so one check serves all that join it.
            joins = bool(self.loop_state.waiting) and self.loop_state.waiting[-1].key is template
            self.key, self.is_short = template, joins or self.queue.is_short(self.info)
            return self.is_short
        head = self.head
        self._body, self._template = bytes(body), None
        endpoint = head.endpoint(self.queue.engine, head.codec_headers, head.query)
        if not endpoint.decodes_quickly(self._body):
            return False
        task, inputs = endpoint.decode(self._body)
        if isinstance(inputs, Table) and inputs.is_small:
            task, inputs = task.take_table(inputs)
        # Files, a deadline in the body and a response that is slow to encode all need waiting.
        if not isinstance(inputs, Inputs) or endpoint.timeout or not endpoint.inline_bytes:
            return False
        self._decoded = endpoint, task
        self.set_request(task.prepare(inputs))
        return self.is_short

    def run_batch(self, engine: Engine, batch: Sequence[Any], stop: Stop | None) -> Sequence[Any]:
        """Do stage 7. With a template, the batch goes from its bodies straight to its responses."""
        if (template := self._template) is None:
            return super().run_batch(engine, batch, stop)
        feeds = template.make_feeds([job._body for job in batch])
        return template.fill_responses(engine.run_feeds(template.request, feeds, stop), len(batch))

    def complete_batch(self, batch: Sequence[Any], outcomes: Sequence[Any]) -> None:
        if self._template is None or isinstance(outcomes[0], Exception):
            super().complete_batch(batch, outcomes)
        elif sent := [(job, x) for job, x in zip(batch, outcomes, strict=True) if job.is_queued]:
            self._respond(self._template.response, sent)

    def complete(self, outcome: Prediction | Exception) -> None:
        self.is_queued, response = False, None
        if isinstance(outcome, Exception):
            self._entry.template = None
        else:
            # After a failure, the ordinary path meets the same error and reports it.
            with suppress(Exception):
                response = self._encode(outcome)
            del self.request, self._decoded
        if response:
            self._respond(response, [(self, response.body)])
        else:
            self._caller.hand_over()

    def _respond(self, response: Response, sent: list[tuple["FastRequest", bytes]]) -> None:
        """Send bodies under the headers of `response`, and do stage 10 for all."""
        log, head, batch = self._log, self.head, []
        media_type, lines = response.media_type.encode(), b""
        for header in *self._caller.server_state.default_headers, *response.headers:
            lines += b"%b: %b\r\n" % header
        for job, body in sent:
            job.is_queued, job._body, job._id = False, b"", log.choose_id(job.head.headers)
            job._caller.respond(_RESPONSE % (media_type, len(body), lines, job._id, body))
            batch.append(job)
        rows, submitted = len(batch) * self.info.counted_rows, batch[-1].submitted
        now = self.count_successes(batch, rows, submitted, self.started)[-1]
        seconds = [now - job.began for job in batch]
        log.metrics.count_requests(head.endpoint.route, head.model, 200, seconds, is_fast=True)
        for job in batch if log.logs_all else ():
            fields = describe_request(job._id, job._caller.client, "POST", head.path)
            log.write(head.model, 200, now - job.began, None, fields)

    def _encode(self, prediction: Prediction) -> Response | None:
        """Do stages 8 and 9, and now and then remember them as a template."""
        (endpoint, task), entry = self._decoded, self._entry
        result = task.finish(prediction)
        response = endpoint.encode(result) if endpoint.encodes_quickly(result) else None
        if response is None or len(response.body) >= LARGE_RESPONSE:
            entry.has_large_response = True
            return None
        if not entry.misses % _MISSES_BETWEEN_TEMPLATES and (template := self._learn(prediction)):
            entry.template, entry.info = template, self.info
        entry.misses += 1
        return response

    def _learn(self, prediction: Prediction) -> ByteTemplate | RecordTemplate | None:
        endpoint, _ = self._decoded
        seen = bytes(self._body), self.request, prediction, endpoint.encode
        if endpoint.copies_outputs:
            return ByteTemplate.learn(*seen)
        if not (template := RecordTemplate.learn(self.queue.engine.card, *seen)):
            return None
        # Only requests with the same template share a run, so the first one stays.
        shared = self._cache.setdefault(self.head.record_key, TemplateCacheEntry(template))
        shared.info = self.info
        return shared.template
