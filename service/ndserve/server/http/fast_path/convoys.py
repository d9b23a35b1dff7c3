"""Runs the fast path's requests of one kind together, and answers them."""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from time import perf_counter
from typing import Any, NoReturn, Protocol
from weakref import WeakKeyDictionary

from ndserve.runtime.engine import Prediction
from ndserve.server.context import Answer, Exchange, Plan, bytes_of
from ndserve.server.http.fast_path.heads import Head
from ndserve.server.http.fast_path.tallies import Tallies
from ndserve.server.http.fast_path.templates import Body, Envelope
from ndserve.server.pipeline import LARGE_ANSWER
from ndserve.server.scheduling.queue import Fare, Scheduler
from ndserve.server.scheduling.run_cost import INLINE_SECONDS
from ndserve.server.scheduling.threads import Share

_LIKENESSES_REMEMBERED = 64
# Making an envelope costs several requests, and some callers' bodies never fit the last.
_MISSES_BETWEEN_ENVELOPES = 32
_TURN_SECONDS = 0.002


class NotQuick(Exception):
    pass


class Caller(Protocol):
    @property
    def tallies(self) -> Tallies: ...

    def answer(self, head: Head, form: Answer, body: bytes) -> None: ...

    def hand_over(self) -> None: ...


@dataclass(slots=True)
class _Habit:
    """What is known of the requests that come under heads of one likeness."""

    envelope: tuple[Envelope, Fare] | None = None
    misses: int = 0
    # It would be computed twice each time.
    has_large_answer: bool = False


@dataclass(slots=True)
class _Rider:
    head: Head
    body: Body
    habit: _Habit
    # None if the body fits the convoy's envelope.
    plan: Plan | None
    fare: Fare
    size: int
    began: float


@dataclass(slots=True, eq=False)
class Convoy:
    scheduler: Scheduler
    key: object
    envelope: Envelope | None
    riders: dict[Caller, _Rider] = field(default_factory=dict)

    def leave(self, caller: Caller) -> None:
        admission = self.scheduler.admission
        admission.bytes -= self.riders.pop(caller).size
        admission.leave(answered=False)

    def depart(self) -> None:
        end = perf_counter() + _TURN_SECONDS
        while self.riders:
            if perf_counter() > end:
                asyncio.get_running_loop().call_soon(self.depart)
                return
            batch = self._next_batch()
            try:
                self._deliver(batch, *self._run(list(batch.values())))
            except Exception:
                for caller, rider in batch.items():
                    rider.habit.envelope = None
                    caller.hand_over()
        del _boarding[self.key]

    def _next_batch(self) -> dict[Caller, _Rider]:
        if len(self.riders) == 1:
            return self.riders.copy()
        batch: dict[Caller, _Rider] = {}
        room = self.scheduler.most_rows(next(iter(self.riders.values())).fare)
        for caller, rider in self.riders.items():
            room -= rider.fare.rows
            if batch and room < 0:
                break
            batch[caller] = rider
        return batch

    def _run(self, riders: list[_Rider]) -> tuple[list[tuple[Answer, bytes]], tuple[float, float]]:
        fare, envelope, count = riders[0].fare, self.envelope, len(riders)
        if not self.scheduler.is_short(fare):
            raise NotQuick
        started, used = perf_counter(), self.scheduler.clock()
        if envelope:
            requests = [envelope.request_for([rider.body for rider in riders])]
        else:
            requests = [rider.plan.request for rider in riders if rider.plan]
        predictions = self.scheduler.engine.run(requests)
        used, moments = self.scheduler.clock() - used, (started, perf_counter())
        fare.cost.learn(used, sum([rider.fare.rows for rider in riders]), shared=count > 1)
        if envelope:
            form = envelope.answer
            return [(form, body) for body in envelope.answers(predictions[0], count)], moments
        return list(map(_written, riders, predictions)), moments

    def _deliver(
        self,
        batch: dict[Caller, _Rider],
        answers: Sequence[tuple[Answer, bytes]],
        moments: tuple[float, float],
    ) -> None:
        admission, rows, began = self.scheduler.admission, 0, []
        for (caller, rider), (form, body) in zip(batch.items(), answers, strict=True):
            del self.riders[caller]
            admission.bytes -= rider.size
            rows += rider.fare.counted_rows
            began.append(rider.began)
            caller.answer(rider.head, form, body)
        admission.leave(answered=True, requests=len(batch))
        caller.tallies.add(self.scheduler, rider.head, (rows, began, *moments, perf_counter()))


_habits: WeakKeyDictionary[Scheduler, dict[bytes, _Habit]] = WeakKeyDictionary()
_boarding: dict[object, Convoy] = {}
_latest_caller = 0


def board(
    caller: Caller, scheduler: Scheduler, head: Head, body: Body, began: float
) -> Convoy | None:
    """None if it has been answered. Raises whatever the ordinary path is to deal with."""
    global _latest_caller
    admission, limits = scheduler.admission, scheduler.engine.limits
    # If nobody has come since this caller's last request, nobody is worth waiting for.
    is_alone, _latest_caller = _latest_caller == id(caller) and not admission.requests, id(caller)
    if (habits := _habits.get(scheduler)) is None or len(habits) > _LIKENESSES_REMEMBERED:
        habits = _habits[scheduler] = {}
    habit = habits.get(head.likeness) or habits.setdefault(head.likeness, _Habit())
    if habit.has_large_answer:
        raise NotQuick
    size, plan, envelope = head.body_bytes, None, None
    if habit.envelope and habit.envelope[0].fits(body):
        envelope, fare = habit.envelope
        key: object = envelope
        has_room = admission.bytes + size <= limits.max_queue_bytes
        if is_alone and has_room and scheduler.is_short(fare):
            if (
                _answer_at_once(caller, scheduler, head, body, habit.envelope, began)
                > INLINE_SECONDS
            ):
                # Its next request goes in a convoy, where its cost is measured again.
                _latest_caller = 0
            return None
    else:
        body = bytes(body)
        plan = planned(head, _InlineExchange(scheduler, None, asyncio.Future, None), body)
        fare, size = scheduler.fare_of(plan.request), max(size, bytes_of(plan.request))
        if not (plan.inline_bytes and scheduler.is_short(fare)):
            raise NotQuick
        key = fare.cost, head.route
    admission.enter(min(head.query.timeout or limits.deadline_seconds, limits.deadline_seconds))
    if (convoy := _boarding.get(key)) is None:
        convoy = _boarding[key] = Convoy(scheduler, key, envelope)
        # Requests that arrive in this turn of the loop get in first, and so share the run.
        asyncio.get_running_loop().call_soon(convoy.depart)
    convoy.riders[caller] = _Rider(head, body, habit, plan, fare, size, began)
    admission.bytes += size
    if admission.bytes > limits.max_queue_bytes:
        convoy.leave(caller)
        raise NotQuick
    return convoy


def _answer_at_once(
    caller: Caller,
    scheduler: Scheduler,
    head: Head,
    body: Body,
    known: tuple[Envelope, Fare],
    began: float,
) -> float:
    """Gives the seconds of its run."""
    (envelope, fare), started = known, perf_counter()
    [prediction] = scheduler.engine.run([envelope.request_for([body])])
    ended = perf_counter()
    caller.answer(head, envelope.answer, envelope.answers(prediction, 1)[0])
    caller.tallies.add(
        scheduler, head, (fare.counted_rows, [began], started, ended, perf_counter())
    )
    return ended - started


class _InlineExchange(Exchange):
    """For planning only. It holds nothing, and has no thread to wait for."""

    def hold(self, size: int) -> None:
        pass

    def shorten(self, timeout: float) -> None:
        raise NotQuick

    async def _in_thread(self, pool: Share, work: Callable[..., Any], *_: Any) -> NoReturn:
        raise NotQuick


def planned(head: Head, exchange: Exchange, body: bytes) -> Plan:
    """With nothing to wait for, a planner ends in its first step."""
    planning = head.planner(exchange, body, head.telling, head.query)
    try:
        planning.send(None)
    except StopIteration as end:
        plan: Plan = end.value
        return plan
    planning.close()
    raise NotQuick


def _written(rider: _Rider, prediction: Prediction) -> tuple[Answer, bytes]:
    plan, habit = rider.plan, rider.habit
    assert plan is not None and isinstance(rider.body, bytes)
    is_small = sum([y.nbytes for y in prediction.values()]) < min(plan.inline_bytes, LARGE_ANSWER)
    if not is_small or len((answer := plan.write(prediction)).body) >= LARGE_ANSWER:
        habit.has_large_answer = True
        raise NotQuick
    if habit.misses % _MISSES_BETWEEN_ENVELOPES == 0 and (
        envelope := Envelope.of(rider.body, plan, prediction)
    ):
        habit.envelope = envelope, rider.fare
    habit.misses += 1
    return answer, answer.body
