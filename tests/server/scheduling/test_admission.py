import time
from functools import partial

import pytest

from ndserve import Limits
from ndserve.core.errors import Overloaded, TooLarge
from ndserve.server.scheduling import admission
from ndserve.server.scheduling.admission import Admission
from ndserve.server.scheduling.unread import UnreadAnswer


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(admission, "time", Clock())
    return admission.time


SMALL, LARGE = 100, 1_000_000


def room_for(door, timeout, size=SMALL):
    """How many requests get in at one moment."""
    kinds = []
    with pytest.raises(Overloaded):
        while True:
            kinds.append(door.enter("predict", size, timeout))
    for kind in kinds:
        door.leave(kind, 0)
    return len(kinds)


def serve(door, clock, work, times, size=SMALL, pace=1):
    for _ in range(times):
        kind = door.enter("predict", size, 60)
        clock.now += work * pace
        door.work_done += work
        door.leave(kind, work * pace, work)


def test_only_as_many_get_in_as_can_keep_their_deadline(clock):
    door = Admission(Limits(max_queue=500))
    assert room_for(door, 1) == 500
    serve(door, clock, 0.11, 10)
    assert (room_for(door, 1), room_for(door, 10), room_for(door, 0.001)) == (4, 37, 1)


def test_fewer_get_in_while_the_cores_are_shared(clock):
    door = Admission(Limits())
    serve(door, clock, 0.011, 100, pace=10)
    assert room_for(door, 10) == 37


@pytest.mark.parametrize("order", [1, -1])
def test_each_size_is_judged_by_its_own_work(clock, order):
    door = Admission(Limits())
    for work, times, size in [(1.5, 3, LARGE), (0.011, 200, SMALL)][::order]:
        serve(door, clock, work, times, size)
    assert (room_for(door, 2), room_for(door, 2, LARGE), room_for(door, 10, LARGE)) == (73, 1, 3)


def test_what_was_learnt_before_a_pause_turns_nobody_away(clock):
    door = Admission(Limits())
    serve(door, clock, 30, 1)
    assert room_for(door, 1) == 1
    clock.now += 2
    assert room_for(door, 1) == 1024


def test_the_first_answer_of_a_burst_turns_nobody_away(clock):
    door = Admission(Limits())
    [kind] = {door.enter("predict", SMALL, 60) for _ in range(200)}
    clock.now += 0.3
    door.work_done += 0.3
    door.leave(kind, 0.3, 0.3)
    door.enter("predict", SMALL, 60)
    assert door.requests == 200


def test_a_lone_missed_deadline_is_not_held_against_later_callers(clock):
    door = Admission(Limits())
    serve(door, clock, 0.011, 100)
    kind = door.enter("predict", SMALL, 60)
    clock.now += 60
    door.work_done += 60
    door.leave(kind, 60)
    assert room_for(door, 1) == 37


def test_requests_that_pass_a_slow_one_are_not_charged_for_its_time(clock):
    door = Admission(Limits())
    door.enter("predict", LARGE, 60)
    for _ in range(10):
        clock.now += 0.5
        serve(door, clock, 0.011, 1)
    assert room_for(door, 1) == 37


def test_the_slowest_readers_lose_their_answers_before_anyone_is_refused():
    door, dropped, now = Admission(Limits(max_queue_bytes=100)), [], time.monotonic()
    readers = {"stalled": (0, 9), "slow": (3, 9), "nearly done": (24, 9), "just begun": (0, 0)}
    for name, (sent, age) in readers.items():
        door.hold_answer(UnreadAnswer(25, partial(dropped.append, name), sent, now - age))
    door.resize(0, 10)
    assert (dropped, door.bytes) == (["stalled"], 85)
    door.resize(0, 40)
    assert (dropped, door.bytes) == (["stalled", "slow"], 100)
    with pytest.raises(Overloaded):
        door.resize(0, 1)


def test_bytes_are_overload_unless_they_could_never_fit():
    door = Admission(Limits(max_queue_bytes=100))
    door.resize(0, 60)
    with pytest.raises(Overloaded, match="--max-queue-bytes"):
        door.resize(0, 41)
    with pytest.raises(TooLarge, match="needs 101 bytes"):
        door.resize(60, 101)
    door.resize(60, 100)
    assert door.bytes == 100
