"""Everything that decides what a ConSinGAN computes. Importing this does not import PyTorch."""

from pydantic import BaseModel, ConfigDict, Field

NUMERICS = 1
"""Part of every generator's identity. Raise it with any change to the training arithmetic."""


class GanConfig(BaseModel):
    """The defaults are the ship paper's settings."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", use_attribute_docstrings=True, allow_inf_nan=False
    )

    stages: int = Field(default=10, ge=3, le=20)
    """Sizes in the pyramid. The generator grows by one block for each."""
    iterations: int = Field(default=2000, ge=1, le=100_000)
    """Iterations in each stage."""
    taper: float = Field(default=0.0, ge=0, le=2)
    """A stage at 1/k of the full side runs k to this power times as many iterations."""
    lr: float = Field(default=0.0005, gt=0)
    """Adam's rate for the critic and the newest stage. It drops tenfold at 80% of each stage."""
    lr_scale: float = Field(default=0.3, gt=0, le=1)
    """Each earlier stage that still trains has this share of the next one's rate."""
    concurrent: int = Field(default=3, ge=1)
    """The newest stages that train together."""
    size: int = Field(default=250, ge=16, le=1024)
    """Larger sources are shrunk to this long side, in pixels."""
    coarsest: int = Field(default=25, ge=12, le=256)
    """Short side of the first stage. Larger keeps more of the source's layout."""
    filters: int = Field(default=64, ge=8, le=256, multiple_of=8)
    """Channels in both networks."""
    weight_std: float = Field(default=0.02, gt=0, le=1)
    """Standard deviation of the starting weights."""
    noise: float = Field(default=0.1, gt=0)
    """A stage's noise amplitude, as a share of the reconstruction error that it starts with."""
    critic_steps: int = Field(default=3, ge=1, le=10)
    """Critic updates in one iteration."""
    reconstruction: float = Field(default=10.0, gt=0)
    """Weight of the reconstruction loss."""
