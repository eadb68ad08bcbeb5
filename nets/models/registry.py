"""From a module's `kind` to what builds it: a built-in, PyTorch's, timm's or the user's."""

import pkgutil
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass

from torch import nn

from nets.config import ModelConfig, Part, as_part
from nets.errors import InputError, suggest_kind
from nets.usercode import Code

TIMM = "timm:"


@dataclass(frozen=True)
class Role:
    """A job that a module can do in a detector."""

    noun: str
    signature: str
    """How a class of the user's is constructed for it."""
    kinds: Mapping[str, str]
    """The built-ins, as import paths, so that a library is imported only when it is used."""
    counts: int = 0
    """How many of that constructor's first arguments are always channel counts."""


ATTENTION = Role(
    "attention module",
    "(channels, **args)",
    {
        "simam": "nets.models.attention.simam:SimAM",
        "se": "nets.models.attention.se:SqueezeExcite",
        "cbam": "nets.models.attention.cbam:Cbam",
        "eca": "timm.layers.eca:EcaModule",
        "ca": "nets.models.attention.coordinate:CoordinateAttention",
        "seam": "nets.models.attention.seam:Seam",
    },
    counts=1,
)
# The built-ins of these three take `(in_channels, out_channels, activation, **args)`.
BLOCK = Role(
    "block",
    "(in_channels, out_channels, **args)",
    {
        "conv": "nets.models.parts.conv:PlainConv",
        "c2f": "nets.models.parts.c2f:C2f",
        "ghost": "nets.models.parts.ghost:Ghost",
        "pconv": "nets.models.parts.pconv:FasterBlock",
        "gsconv": "nets.models.parts.gsconv:GsConv",
        "sppf": "nets.models.parts.sppf:Sppf",
        "deformable": "nets.models.parts.deformable:Deformable",
    },
    counts=2,
)
UPSAMPLER = Role(
    "up-sampler",
    BLOCK.signature,
    {
        "nearest": "nets.models.parts.interpolation:Repeat",
        "bilinear": "nets.models.parts.interpolation:Bilinear",
        "carafe": "nets.models.parts.carafe:Carafe",
        "dysample": "nets.models.parts.dysample:DySample",
    },
    counts=2,
)
DOWNSAMPLER = Role(
    "down-sampler",
    BLOCK.signature,
    {
        "conv": "nets.models.parts.conv:StridedConv",
        "ghost": "nets.models.parts.ghost:StridedGhost",
        "gsconv": "nets.models.parts.gsconv:StridedGsConv",
        "space-to-depth": "nets.models.parts.space_to_depth:SpaceToDepth",
    },
    counts=2,
)
# Its built-ins take `(in_channels, activation, **args)`.
FUSION = Role(
    "fusion",
    "(list_of_in_channels, **args)",
    {"weighted": "nets.models.parts.weighted:WeightedFusion"},
    counts=1,
)
_NOT_ELEMENTWISE = ("GLU", "LogSoftmax", "MultiheadAttention", "Softmax", "Softmax2d", "Softmin")
ACTIVATION = Role(
    "activation",
    "(**args), or (channels, **args)",
    {
        name.lower(): f"torch.nn:{name}"
        for name in nn.modules.activation.__all__
        if name not in _NOT_ELEMENTWISE
    }
    | {"mish": "nets.models.parts.mish:Mish"},
)
ROLES = (ATTENTION, BLOCK, UPSAMPLER, DOWNSAMPLER, FUSION, ACTIVATION)


def key_and_role(step: float) -> tuple[str, Role]:
    """Of a module that multiplies the stride by `step`."""
    samplers = {0.5: ("upsample", UPSAMPLER), 2: ("downsample", DOWNSAMPLER)}
    return samplers.get(step, ("blocks", BLOCK))


def resolve(role: Role, kind: str, code: Code | None = None) -> Callable[..., nn.Module]:
    if role is ATTENTION and kind.startswith(TIMM):
        return _timm_layer(kind.removeprefix(TIMM))
    if ":" in kind:
        return _module_class(kind, code or Code())
    # PyTorch's names are known in mixed case.
    if path := role.kinds.get(kind.lower() if role is ACTIVATION else kind):
        return pkgutil.resolve_name(path)
    if kind.lower() == "ese":
        raise InputError(
            "'ese' names two different things. For the ship-detection paper's, "
            "write {kind: se, mode: inside}. For CenterMask's, write {kind: 'timm:ese'}."
        )
    other = next((f" but a built-in {each.noun}" for each in ROLES if kind in each.kinds), "")
    raise InputError(
        f"'{kind}' is no built-in {role.noun}{other}. {suggest_kind(kind, role.kinds)} "
        f"Other modules are written {'timm:<name> or ' * (role is ATTENTION)}package.module:Class."
    )


def _timm_layer(name: str) -> Callable[..., nn.Module]:
    from timm.layers import get_attn

    try:
        layer = get_attn(name)
    except AssertionError:
        layer = None
    if layer is None:
        raise InputError(
            f"timm has no attention layer '{name}'. "
            "Use a name that timm.layers.create_attn takes, such as gc, ge or nl."
        )
    return layer


def _module_class(path: str, code: Code) -> type[nn.Module]:
    found = code.resolve(path)
    # A weights file names its modules, and must not be able to have any function called.
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"'{path}' must be a subclass of torch.nn.Module.")
    return found


def is_own(kind: str) -> bool:
    return ":" in kind and not kind.startswith(TIMM)


def named_parts(config: ModelConfig) -> Iterator[Part]:
    """Every module that the settings name."""
    yield from (*config.attention, *config.blocks, *config.used_modules().values())
    choices = config.upsample, config.downsample, config.fusion, config.activation
    yield from (as_part(choice) for choice in choices if choice is not None)


def own_kinds(config: ModelConfig) -> list[str]:
    """The `package.module:Class` paths among a model's modules."""
    return sorted({part.kind for part in named_parts(config) if is_own(part.kind)})
