"""Waiting for a storage that does not answer, and failing at once on one that refuses."""

import errno
import re
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar, cast

from tenacity import Retrying, retry_if_exception, stop_after_delay, wait_random_exponential

from nets.errors import InputError
from nets.files import disk_full

Method = TypeVar("Method", bound=Callable[..., Any])

PATIENCE_SECONDS = 15 * 60
REFUSAL = re.compile(
    "ACCESS_DENIED|ACCESS_KEY|SIGNATURE|NO_SUCH_BUCKET|HTTP status 4(?!08|29)|[Bb]ucket.* not found"
)
"""Arrow gives S3's answer only as text, with no error number."""


class StorageError(InputError, OSError):
    """The storage refused, or stayed out of reach."""


def patient(method: Method) -> Method:
    """Repeat a method during an outage, for up to its object's `patience` in seconds."""

    @wraps(method)
    def repeated(storage: Any, *args: Any, **options: Any) -> Any:
        retrying = Retrying(
            retry=retry_if_exception(_is_outage),
            stop=stop_after_delay(storage.patience),
            wait=wait_random_exponential(max=10),
            reraise=True,
        )
        try:
            return retrying(method, storage, *args, **options)
        except OSError as error:
            if _is_outage(error):
                problem = "does not answer. Check its address and that it is up"
            elif REFUSAL.search(str(error)):
                problem = "refused. Check the bucket's name and the credentials"
            else:
                raise
            message = f"The storage {problem}, then run the command again. {error}"
            raise StorageError(message) from None

    return cast(Method, repeated)


def _is_outage(error: BaseException) -> bool:
    if not isinstance(error, OSError) or isinstance(error, StorageError) or disk_full(error):
        return False
    if error.errno is None:
        return not REFUSAL.search(str(error))
    return error.errno in (errno.EAGAIN, errno.ESTALE, errno.ETIMEDOUT)
