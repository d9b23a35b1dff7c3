"""One pool of threads for every model's work, and each model's quota of it."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from typing import Any, TypeVar

_T = TypeVar("_T")

# A thread is started only when none is idle. The quotas bound their number, and so no model ever
# waits for another's thread.
POOL = ThreadPoolExecutor(1 << 16, "ndserve-work")


class ThreadQuota:
    """Runs at most `threads` pieces of work at once, in order."""

    def __init__(self, threads: int) -> None:
        self._free = threads
        self._waiting: OrderedDict[Future[Any], Callable[[], Any]] = OrderedDict()
        self._lock = threading.Lock()

    def submit(self, work: Callable[..., _T], *arguments: Any) -> Future[_T]:
        future: Future[_T] = Future()
        future.add_done_callback(self._forget)
        with self._lock:
            self._waiting[future] = partial(work, *arguments)
            if self._free:
                self._free -= 1
                POOL.submit(self._drain)
        return future

    def _forget(self, future: Future[Any]) -> None:
        """Cancelled work must not keep its arguments for as long as the threads are busy."""
        with self._lock:
            self._waiting.pop(future, None)

    def _drain(self) -> None:
        while self._run_next():
            pass

    def _run_next(self) -> bool:
        with self._lock:
            if not self._waiting:
                self._free += 1
                return False
            future, work = self._waiting.popitem(last=False)
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except BaseException as error:
                future.set_exception(error)
                # The traceback holds this frame, and would hold the request's body through it.
                del future, work
        return True
