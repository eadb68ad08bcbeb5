"""Tells a faulty trial from a faulty device, by whether the failure follows the trial."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

STRIKES = 3
"""Different trials that fail on a device, with none finishing between, before it is left out."""
OPINIONS = 3
"""Places in which a trial must fail to have failed, so that two bad nodes cannot agree."""


class Device(NamedTuple):
    node: str
    gpu: str = ""
    """Ray's number for it. Empty for a node's CPUs, or for all of the node."""

    def among(self, devices: Collection["Device"]) -> bool:
        return self in devices or Device(self.node) in devices


class Health:
    def __init__(self) -> None:
        self._strikes: dict[Device, set[str]] = {}
        self._failures: dict[str, list[Collection[Device]]] = {}

    def failed(self, trial: str, devices: Collection[Device]) -> None:
        self._failures.setdefault(trial, []).append(devices)
        for device in devices:
            self._strikes.setdefault(device, set()).add(trial)

    def finished(self, trial: str, devices: Iterable[Device]) -> None:
        self._failures.pop(trial, None)
        for device in devices:
            self._strikes.pop(device, None)

    def blame(self, trial: str) -> None:
        """The fault was the trial's own, so it says nothing about the devices."""
        self._failures.pop(trial, None)
        for trials in self._strikes.values():
            trials.discard(trial)

    def tried(self, trial: str) -> set[Device]:
        """The devices on which it has failed."""
        return set().union(*self._failures.get(trial, ()))

    def hopeless(self, trial: str, devices: set[Device]) -> bool:
        """Whether it has failed often enough, or on every one of `devices` that is in use."""
        failures = len(self._failures.get(trial, ()))
        untried = devices - self.suspects(devices) - self.tried(trial)
        return failures >= OPINIONS or (failures > 0 and not untried)

    def suspects(self, devices: set[Device]) -> set[Device]:
        """Those to leave out. Never all: the last one then gives the trials their verdicts."""
        failing = [d for d, trials in self._strikes.items() if len(trials) >= STRIKES]
        return set([device for device in failing if device in devices][: len(devices) - 1])
