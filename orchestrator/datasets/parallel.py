"""Decoding many images at once. Pillow and OpenCV release the interpreter lock, so threads do."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from itertools import islice
from typing import TypeVar

import cv2
from rich.console import Console
from rich.progress import track

from orchestrator.datasets.parts import Item

Result = TypeVar("Result")
MAX_THREADS = 16
CHUNK = 16


@contextmanager
def small_images() -> Iterator[None]:
    """Without OpenCV's own threads, which take longer to wake than a thumbnail takes to filter."""
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        yield
    finally:
        cv2.setNumThreads(threads)


def in_parallel(
    work: Callable[[Item], Result], items: Sequence[Item], title: str, progress: bool
) -> Iterator[Result]:
    """Results in order. Only a few are computed ahead of the reader, which bounds memory."""
    return in_chunks(partial(map, work), items, title, progress)


def in_chunks(
    work: Callable[[Sequence[Item]], Iterator[Result]],
    items: Sequence[Item],
    title: str,
    progress: bool,
) -> Iterator[Result]:
    """As `in_parallel`, for lazy `work` that takes several items and yields a result for each."""
    threads = min(os.cpu_count() or 1, MAX_THREADS)
    starts, console = range(0, len(items), CHUNK), Console(stderr=True)
    hidden = not (progress and console.is_terminal)
    with ThreadPoolExecutor(threads) as pool:
        chunks = (pool.submit(list, work(items[start : start + CHUNK])) for start in starts)
        running = deque(islice(chunks, 2 * threads))
        for _ in track(starts, title, console=console, transient=True, disable=hidden):
            yield from running.popleft().result()
            running.extend(islice(chunks, 1))
