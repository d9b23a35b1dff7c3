import pytest

from ndserve import Limits
from ndserve.core.errors import Overloaded, TooLarge
from ndserve.server.scheduling import admission
from ndserve.server.scheduling.admission import Admission


@pytest.fixture
def clock(monkeypatch):
    class Clock:
        now = 0.0

        def monotonic(self):
            return self.now

    monkeypatch.setattr(admission, "time", Clock())
    return admission.time


def room_for(door, timeout):
    """How many requests get in at one moment."""
    try:
        while True:
            door.enter(timeout)
    except Overloaded:
        count = door.requests
    for _ in range(count):
        door.leave(answered=False)
    return count


def serve(door, clock, seconds, times):
    for _ in range(times):
        door.enter(60)
        clock.now += seconds
        door.leave(answered=True)


def test_only_as_many_get_in_as_can_keep_their_deadline(clock):
    door = Admission(Limits(max_queue=500))
    assert room_for(door, 1) == 500
    serve(door, clock, 0.11, 10)
    assert (room_for(door, 1), room_for(door, 10), room_for(door, 0.001)) == (3, 36, 1)


def test_idle_time_does_not_count_and_a_slow_spell_is_forgotten(clock):
    door = Admission(Limits())
    serve(door, clock, 30, 1)
    assert room_for(door, 1) == 1
    clock.now += 1000
    serve(door, clock, 0.011, 3000)
    assert room_for(door, 1) == 36


def test_the_first_answer_of_a_burst_turns_nobody_away(clock):
    gate = Admission(Limits())
    for _ in range(200):
        gate.enter(60)
    clock.now += 0.3
    gate.leave(answered=True)
    gate.enter(60)
    assert gate.requests == 200


def test_a_lone_missed_deadline_is_not_held_against_later_callers(clock):
    door = Admission(Limits())
    serve(door, clock, 0.011, 100)
    door.enter(60)
    clock.now += 60
    door.leave(answered=False)
    assert room_for(door, 1) == 36


def test_bytes_are_overload_unless_they_could_never_fit():
    door = Admission(Limits(max_queue_bytes=100))
    door.resize(0, 60)
    with pytest.raises(Overloaded, match="--max-queue-bytes"):
        door.resize(0, 41)
    with pytest.raises(TooLarge, match="needs 101 bytes"):
        door.resize(60, 101)
    door.resize(60, 100)
    assert door.bytes == 100
