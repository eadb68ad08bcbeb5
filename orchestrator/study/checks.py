"""Refusing keys that would be overridden, or that would have no effect."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path

from nets.errors import InputError
from orchestrator.datasets.options import FRACTION_KEYS
from orchestrator.study.layers import Layer
from orchestrator.study.settings import Settings
from orchestrator.study.stack import Stack


def check_dataset(stack: Stack, path: str | None, source: Layer) -> None:
    """`source` is the layer of the file that may have named the `path`."""
    for key in stack.given.keys:
        if path and key.startswith("data.simulated"):
            raise InputError(f"--set: '{key}' has no effect on a real dataset. Remove it.")
    if path and "data.path" not in stack.given.keys and not Path(path).exists():
        raise InputError(
            f"{source.origin}: data.path: {path} does not exist. Correct it (a "
            "relative path starts from this file's folder), or give --data PATH."
        )


def check_ownership(stack: Stack, sampled: Layer, origin: str) -> None:
    """A varied key that does not add up has one owner: a second would silently override it."""
    schema = stack.schema
    varied = [(f"factors.{name}", key) for name, layer in stack.varied() for key in layer.keys]
    varied += [("search.space", key) for key in sampled.keys]
    owners: dict[str, str] = {}
    same = schema.instead_of
    given = {same.get(key, key): key for key in stack.given.keys}
    for owner, key in varied:
        if key.startswith(schema.study_wide) and key not in FRACTION_KEYS:
            raise InputError(
                f"{origin}, {owner}: '{key}' is the same for all variants of a study. "
                "Move it to settings."
            )
        key = same.get(key, key)
        if owners.setdefault(key, owner) != owner and key not in schema.additive:
            raise InputError(
                f"{origin}: both {owners[key]} and {owner} vary '{key}'. Keep it in one."
            )
        if key in given:
            raise InputError(
                f"--set {given[key]}: {owner} in {origin} varies this key. Change it there."
            )


def check_effects(
    stacks: Iterable[tuple[Stack, Layer]],
    variants: list[Settings],
    *,
    quick: bool,
    spared: Sequence[str],
) -> None:
    """Each trainer's stack comes with the keys that a search samples for it.

    A key that several trainers share must affect one of them.
    """
    idle: dict[tuple[str, str], list[str | None]] = {}
    whole = all(each.data.fraction == 1 for each in variants)
    for stack, sampled in stacks:
        fixes = stack.schema.idle_keys([v for v in variants if type(v) is stack.schema])
        fixes |= dict.fromkeys(FRACTION_KEYS[1:] * whole, "Set data.fraction below 1")
        # The quick settings may replace the model that the file's own were written for.
        layers = [stack.given] if quick else [stack.settings, stack.given]
        layers += [stack.dataset, *(layer for _, layer in stack.varied())]
        for layer in [*layers, sampled]:
            for key in layer.keys:
                idle.setdefault((layer.origin, key), []).append(fixes.get(key))
    for (origin, key), advice in idle.items():
        if all(advice) and key not in spared:
            raise InputError(
                f"{origin}: '{key}' has no effect on any variant of this study. {advice[0]}."
            )


def check_levels(stack: Stack, variants: Sequence[tuple[Mapping[str, object], Settings]]) -> None:
    """Some keys must take effect at the very level that sets them."""
    own = [(levels, each) for levels, each in variants if type(each) is stack.schema]
    for factor, layers in stack.levels.items():
        for level, layer in layers.items():
            _check_level(layer, (each for levels, each in own if levels[factor] == level))


def _check_level(layer: Layer, variants: Iterator[Settings]) -> None:
    keys = [key for key in layer.keys if key in layer.schema.checked_by_level]
    idle = layer.schema.idle_keys(list(variants)) if keys else {}
    if key := next((key for key in keys if key in idle), None):
        raise InputError(f"{layer.origin}: '{key}' has no effect at this level. {idle[key]}.")
