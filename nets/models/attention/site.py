"""The attention modules of one place, and how they attach to its block."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import partial

import torch
from torch import Tensor, nn

from nets.config import Attention
from nets.models.plugs import Holder, Use, create, like, probe_shape
from nets.models.registry import ATTENTION
from nets.models.seeding import seeded
from nets.usercode import Code


def module_paths(entries: Sequence[Attention]) -> Iterator[str]:
    """Each entry's module in a model, as in `attention.neck_p3.se_0`."""
    seen: Counter[str] = Counter()
    for entry in entries:
        path = ".".join(re.sub(r"\W", "_", each) for each in ("attention", entry.at, entry.kind))
        yield f"{path}_{seen[path]}"
        seen[path] += 1


class Site(Holder):
    """Modules are named after their kind, so one's weights depend neither on the others nor on its
    mode. Those of one mode run in the order listed.

    Each entry comes with whether it is blended: x + gain · (module(x) − x), the gain starting at 0.
    """

    def __init__(
        self,
        entries: Sequence[tuple[Attention, bool]],
        inputs: int,
        outputs: int,
        stride: int,
        seed: int,
        code: Code,
    ) -> None:
        super().__init__()
        self.modes: dict[str, list[str]] = {"replace": [], "inside": [], "after": []}
        self.uses, self.gains = {}, nn.ParameterDict()
        paths = module_paths([entry for entry, _ in entries])
        for (entry, blended), path in zip(entries, paths, strict=True):
            name = path.rpartition(".")[2]
            channels = inputs if entry.mode == "replace" else outputs
            where = f"model.attention: '{entry.kind}' at {entry.at}"
            use = self.uses[name] = Use(ATTENTION, entry, where, probe_shape(channels, stride))
            with seeded(seed, f"attention.{entry.at}.{name}"):
                self.add_module(name, create(use, [channels], use.shape, code)[0])
            self.modes[entry.mode].append(name)
            if blended:
                self.gains[name] = nn.Parameter(torch.zeros(1))

    def forward(self, block: nn.Module, x: Tensor, *others: Tensor) -> Tensor:
        x = self.run("replace", x)
        x = block(x, partial(self.run, "inside")) if self.modes["inside"] else block(x, *others)
        return self.run("after", x)

    def run(self, mode: str, x: Tensor) -> Tensor:
        for name in self.modes[mode]:
            if name in self.gains:
                attended = like(getattr(self, name)(x.clone()), x)  # It may overwrite its input.
                x = x.lerp(attended, self.gains[name].to(x.dtype))
            else:
                x = like(getattr(self, name)(x), x)
        return x
