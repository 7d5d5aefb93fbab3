"""Work done on other threads, a little ahead of whoever takes its results."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

Item = TypeVar("Item")
T = TypeVar("T")


def ahead(
    work: Callable[[Item], T],
    items: Iterable[Item],
    threads: int,
    depth: int = 1,
    abandon: Callable[[], object] | None = None,
) -> Iterator[T]:
    """Map a function over items on other threads, and yield its results in order.

    Stopping early drops the items not begun. After an error it waits for the others; after Ctrl-C
    it does not.

    Args:
        work: The function.
        items: They are taken only as there is room.
        threads: How many work at once.
        depth: The most items to hold for each thread.
        abandon: Called if it stops with work unfinished.
    """
    pool, wait = ThreadPoolExecutor(threads), False
    pending: deque[Future[T]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(work, item))
            if len(pending) > depth * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    except Exception:
        wait = True
        raise
    finally:
        if pending and abandon:
            abandon()
        pool.shutdown(wait, cancel_futures=True)
