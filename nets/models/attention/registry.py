"""From the `kind` of an attention entry to what builds it."""

import pkgutil
from collections.abc import Callable

from torch import nn

from nets.config import ModelConfig
from nets.errors import InputError, suggest
from nets.usercode import Code

# Import paths, so that timm is imported only when one of its layers is used.
KINDS = {
    "simam": "nets.models.attention.simam:SimAM",
    "se": "nets.models.attention.se:SqueezeExcite",
    "cbam": "nets.models.attention.cbam:Cbam",
    "eca": "timm.layers.eca:EcaModule",
    "ca": "nets.models.attention.coordinate:CoordinateAttention",
    "seam": "nets.models.attention.seam:Seam",
}
TIMM = "timm:"


def resolve(kind: str, code: Code | None = None) -> Callable[..., nn.Module]:
    """The constructor of `kind`, which takes the channel count and then the entry's `args`."""
    if kind.startswith(TIMM):
        return _timm_layer(kind.removeprefix(TIMM))
    if kind in KINDS:
        return pkgutil.resolve_name(KINDS[kind])
    if ":" in kind:
        return _module_class(kind, code or Code())
    if kind.lower() == "ese":
        raise InputError(
            "model.attention: 'ese' names two different things. For the ship-detection paper's, "
            "write {kind: se, mode: inside}. For CenterMask's, write {kind: 'timm:ese'}."
        )
    raise InputError(
        f"model.attention: unknown kind '{kind}'. {suggest(kind, KINDS)} "
        "Other modules are written timm:<name> or package.module:Class."
    )


def _timm_layer(name: str) -> Callable[..., nn.Module]:
    from timm.layers import get_attn

    try:
        layer = get_attn(name)
    except AssertionError:
        layer = None
    if layer is None:
        raise InputError(
            f"model.attention: timm has no attention layer '{name}'. "
            "Use a name that timm.layers.create_attn takes, such as gc, ge or nl."
        )
    return layer


def _module_class(path: str, code: Code) -> type[nn.Module]:
    try:
        found = code.resolve(path)
    except InputError as error:
        raise InputError(f"model.attention: {error}") from error
    # A weights file names its modules, and must not be able to have any function called.
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"model.attention: '{path}' must be a subclass of torch.nn.Module.")
    return found


def own_kinds(config: ModelConfig) -> list[str]:
    """The `package.module:Class` paths among a model's attention modules."""
    kinds = {entry.kind for entry in config.attention}
    return sorted(kind for kind in kinds if ":" in kind and not kind.startswith(TIMM))
