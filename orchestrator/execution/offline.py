"""Starting Ray without letting it call outside addresses.

A head queries the cloud providers' metadata addresses as it starts, even with the dashboard and
usage statistics off, and no option skips that. So this is the one place that patches Ray.
"""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from unittest.mock import patch


@contextmanager
def offline() -> Iterator[None]:
    """A head that is started inside listens on loopback only, and has no dashboard."""
    # Otherwise Ray finds the machine's own address by a route lookup towards a public server.
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    with (
        patch("ray._private.ray_constants.ENABLE_RAY_CLUSTER", False),  # If it is imported already.
        patch("ray._private.node.Node.start_api_server"),
    ):
        yield
