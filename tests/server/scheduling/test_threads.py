import threading
import time
import weakref

import pytest

from ndserve.server.scheduling.threads import ThreadQuota


def test_a_quota_runs_so_much_at_once_and_holds_up_no_other():
    quota, release, started = ThreadQuota(2), threading.Event(), []
    futures = [quota.submit(lambda n: started.append(n) or release.wait(30), n) for n in range(5)]
    assert ThreadQuota(1).submit(abs, -3).result(30) == 3
    assert futures[3].cancel()
    time.sleep(0.05)
    assert set(started) <= {0, 1}
    release.set()
    assert all(futures[n].result(30) for n in (0, 1, 2, 4))
    assert sorted(started) == [0, 1, 2, 4]


def test_an_error_reaches_its_caller_and_frees_the_thread():
    quota = ThreadQuota(1)
    with pytest.raises(ValueError, match="invalid literal"):
        quota.submit(int, "x").result(30)
    assert quota.submit(int, "7").result(30) == 7


def test_many_models_in_turn_use_few_threads():
    quotas = [ThreadQuota(2) for _ in range(200)]
    assert len({quota.submit(threading.get_ident).result(30) for quota in quotas}) < 50


def test_cancelled_work_is_freed_while_the_threads_are_busy():
    quota, release, body = ThreadQuota(1), threading.Event(), set()
    quota.submit(release.wait, 30)
    left, future = weakref.ref(body), quota.submit(len, body)
    del body
    assert left() is not None
    future.cancel()
    assert left() is None
    release.set()
