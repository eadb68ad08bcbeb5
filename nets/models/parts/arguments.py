"""Checks of the `args` that a user gives a built-in module."""


def check_whole(name: str, value: object, low: int, high: int) -> None:
    if type(value) is not int or not low <= value <= high:
        raise ValueError(f"{name} must be a whole number from {low} to {high}, not {value!r}")


def check_window(name: str, value: object, high: int = 31) -> None:
    """Only a window of odd size has a centre, and so keeps the features in place."""
    if type(value) is not int or value not in range(1, high + 1, 2):
        raise ValueError(f"{name} must be an odd number from 1 to {high}, not {value!r}")


def check_flag(name: str, value: object) -> None:
    if not isinstance(value, bool):
        raise ValueError(f"{name} must be true or false, not {value!r}")


def check_groups(groups: int, channels: int) -> None:
    check_whole("groups", groups, 1, channels)
    if channels % groups:
        raise ValueError(f"groups must divide the {channels} channels, and {groups} does not")
