"""Keys that put every built-in block, sampler and fusion into one model."""

from nets.models.registry import BLOCK, DOWNSAMPLER, UPSAMPLER

PLACES = (
    (BLOCK, "backbone.elan2 backbone.elan3 neck.mid4 neck.p3 neck.p4 neck.p5 head.p3 head.p4"),
    (UPSAMPLER, "neck.up5 neck.up4 neck.up3 neck.up2"),
    (DOWNSAMPLER, "backbone.down2 backbone.down3 neck.down4 neck.down5"),
)
BUILT_INS = {
    "model.levels": ["p2", "p3", "p4", "p5", "p6"],
    "model.blocks": [
        {"kind": kind, "at": places.split()[index]}
        for role, places in PLACES
        for index, kind in enumerate(role.kinds)
    ],
    "model.fusion": "weighted",
    "model.activation": "Mish",
}
