"""From `loss.box` and `loss.box_args` to a box loss: a built-in or the user's."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from pydantic import ValidationError

from nets.config import LossConfig
from nets.errors import InputError, suggest, suggest_kind
from nets.losses.base import Args, BoxLoss, Run
from nets.losses.boxes import PENALTIES, Penalised
from nets.losses.inner import Inner, InnerArgs
from nets.losses.mpdiou import MpdIou
from nets.losses.nwd import Nwd, NwdArgs
from nets.losses.own import OwnLoss
from nets.losses.wiou import WiouArgs, WiseIou
from nets.usercode import Code

INNER = "inner-"


def _plain() -> dict[str, tuple[type[Args], Callable[[Any, Run], BoxLoss]]]:
    penalised = {name: (Args, partial(Penalised, name)) for name in PENALTIES}
    return {
        **penalised,
        "wiou": (WiouArgs, WiseIou),
        "mpdiou": (Args, MpdIou),
        "nwd": (NwdArgs, Nwd),
    }


def built_in_losses() -> list[str]:
    return [*_plain(), *(INNER + name for name in _plain() if name != "nwd")]


def box_loss(config: LossConfig, run: Run, code: Code | None = None) -> BoxLoss:
    """`code` is the snapshot that holds a loss of the user's, unless a library does."""
    if config.own_box:
        return OwnLoss(config, code or Code())
    if config.box not in (names := built_in_losses()):
        raise InputError(
            f"loss.box: '{config.box}' is not a box loss. {suggest_kind(config.box, names)} "
            "Your own is written package.module:name."
        )
    schema, make = _plain()[config.box.removeprefix(INNER)]
    inner = config.box.startswith(INNER)
    known = [*schema.model_fields, *(InnerArgs.model_fields if inner else ())]
    for name in config.box_args:
        if name not in known:
            fix = suggest(name, known) if known else "It takes none: remove loss.box_args."
            raise InputError(f"loss.box_args: {config.box} has no argument '{name}'. {fix}")
    loss = make(_read(schema, config.box_args), run)
    return Inner(_read(InnerArgs, config.box_args), loss) if inner else loss


def _read(schema: type[Args], given: Mapping[str, Any]) -> Any:
    try:
        return schema(**{name: given[name] for name in schema.model_fields if name in given})
    except ValidationError as error:
        first = error.errors()[0]
        value = "".join(f"{name} is {first['input']!r}. " for name in first["loc"])
        problem = first["msg"].removeprefix("Value error, ")
        raise InputError(f"loss.box_args: {value}{problem}.") from None
