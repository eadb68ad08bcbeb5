"""Has the kernel read the images of the coming steps, when they are mapped from a disk."""

import ctypes
import mmap
import resource
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from nets.samples import Image

Step = TypeVar("Step")

STEPS_AHEAD = 4
REQUEST_BYTES = 128 << 10
"""Linux cuts a request down to the disk's read-ahead size, which is this by default."""

_madvise = ctypes.CDLL(None).madvise
_madvise.argtypes = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


def reading_ahead(
    steps: Sequence[Step], images_of: Callable[[Step], Iterable[Image]]
) -> Iterator[Step]:
    """Yields `steps`. Once one has waited for a disk, a thread asks for the later ones' images.

    So images that are in memory cost nothing.
    """

    def request(step: Step) -> None:
        for image in images_of(step):
            _request(image)

    waits, requested = _disk_waits(), 0
    with ThreadPoolExecutor(1) as thread:
        for index, step in enumerate(steps):
            if _disk_waits() > waits:
                for coming in steps[max(requested, index) : index + STEPS_AHEAD]:
                    thread.submit(request, coming)
                requested = index + STEPS_AHEAD
            yield step


def _disk_waits() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_majflt


def _request(image: Image) -> None:
    start = image.ctypes.data
    end = start + image.nbytes
    for address in range(start - start % mmap.PAGESIZE, end, REQUEST_BYTES):
        _madvise(address, min(REQUEST_BYTES, end - address), mmap.MADV_WILLNEED)
