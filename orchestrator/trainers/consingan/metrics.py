"""What a ConSinGAN is scored by."""

from orchestrator.study.record import Metric

METRICS = [
    Metric(
        name="sifid",
        label="SIFID",
        better="lower",
        note="A lower SIFID is closer to the source's textures.",
    ),
    # A guard, since a GAN that only copies its source has the best SIFID of all.
    Metric(
        name="diversity",
        label="Diversity",
        keep=0.8,
        note="Diversity is 0 for a generator that repeats one image.",
    ),
    Metric(name="reconstruction_error", label="Reconstruction", better="lower"),
]
