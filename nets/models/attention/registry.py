"""From the `kind` of an attention entry to what builds it."""

import hashlib
import inspect
import pkgutil
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path
from types import ModuleType

from torch import nn

from nets.config import ModelConfig
from nets.errors import InputError, suggest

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


def resolve(kind: str) -> Callable[..., nn.Module]:
    """The constructor of `kind`, which takes the channel count and then the entry's `args`."""
    if kind.startswith(TIMM):
        return _timm_layer(kind.removeprefix(TIMM))
    if kind in KINDS or ":" in kind:
        return _module_class(KINDS.get(kind, kind))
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


def _module_class(path: str) -> type[nn.Module]:
    try:
        found = pkgutil.resolve_name(path)
    except Exception as error:  # Importing runs the user's code, which may raise anything.
        raise InputError(
            f"model.attention: cannot import '{path}' ({type(error).__name__}: {error}). Write "
            "package.module:Class, with the package installed or in the current directory."
        ) from error
    # A weights file names its modules, and must not be able to have any function called.
    if not (isinstance(found, type) and issubclass(found, nn.Module)):
        raise InputError(f"model.attention: '{path}' must be a subclass of torch.nn.Module.")
    return found


def source_digest(config: ModelConfig) -> str:
    """A hash of the user's attention modules and of their own code that those import, or ""."""
    kinds = {entry.kind for entry in config.attention}
    paths = [kind for kind in kinds if ":" in kind and not kind.startswith(TIMM)]
    if not paths:
        return ""
    modules = {sys.modules[_module_class(path).__module__] for path in paths}
    pending = list(modules)
    while pending:
        imported = {
            value if isinstance(value, ModuleType) else inspect.getmodule(value)
            for value in vars(pending.pop()).values()
        }
        found = {module for module in imported - modules if module and _is_users(module)}
        modules |= found
        pending += found
    digest = hashlib.blake2b(digest_size=16)
    for module in sorted(modules, key=lambda module: module.__name__):
        source = Path(inspect.getfile(module)).read_bytes()
        digest.update(b"\n".join([module.__name__.encode(), *source.splitlines(), b"\0"]))
    return digest.hexdigest()


def _is_users(module: ModuleType) -> bool:
    """Whether `module` is a source file outside Python, installed libraries and this package."""
    file = getattr(module, "__file__", None)
    if file is None or module.__name__.partition(".")[0] == "nets":
        return False
    path = Path(file)
    installed = {"site-packages", "dist-packages"} & set(path.parts)
    return (
        path.is_file() and not installed and not path.is_relative_to(sysconfig.get_path("stdlib"))
    )
