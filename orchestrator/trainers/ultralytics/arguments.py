"""Which arguments of Ultralytics' `train()` a study may set."""

from collections.abc import Mapping
from typing import Any

from nets.errors import InputError, nearest

SHAPING = ("epochs", "batch", "imgsz")
"""The program is always given these."""
CHOSEN_BY_AUTO = ("lr0", "momentum", "warmup_bias_lr")
"""With `optimizer: auto`, giving one of these differs from leaving it out, even at its default."""

_REASONS = {
    "data": "The study chooses the images. Use --data or data.path",
    "fraction": "It would take the first images by name. Use data.fraction",
    "classes single_cls": "It would train on other classes than are scored. Use data.classes",
    "seed": "The study gives each trial its seed. Set the number of runs with 'seeds'",
    "device": "The sweep gives each trial its device. See the keys under 'resources'",
    "project name exist_ok save save_dir save_period save_json plots verbose": (
        "The sweep keeps each trial's files and figures. Remove it"
    ),
    "resume": "Running the same command continues a sweep. Remove it",
    "patience time": "Trials that stop early do not compare. Set epochs",
    "val split conf max_det augment half int8 quantize dnn": (
        "Every trial is scored in the same way, by this product. Remove it"
    ),
    "cache": "It changes which images the mosaics draw on, by timing and free memory. Remove it",
    "cfg": "Write that file's arguments under 'settings'",
    "task mode": "Only the training of detectors runs here. Remove it",
    "distill_model dis": "Distillation does not run here. Remove it",
    "copy_paste copy_paste_mode": "It needs masks, and the labels are boxes. Remove it",
    (
        "angle auto_augment crop_fraction dgrad dlam dlog dropout dynamic embed erasing format "
        "keras kobj label_smoothing line_width mask_ratio opset optimize overlap_mask pose profile "
        "retina_masks rle save_conf save_crop save_frames save_hybrid save_txt show show_boxes "
        "show_conf show_labels simplify source stream_buffer tracker vid_stride visualize workspace"
    ): "Ultralytics does not read it when it trains a detector. Remove it",
}
REFUSED = {name: reason for names, reason in _REASONS.items() for name in names.split()}
_TRUE_ANYWAY = {
    **dict.fromkeys(
        ["augment", "cache", "half", "plots", "resume", "single_cls", "verbose"], False
    ),
    **{
        "patience": 0,
        "fraction": 1,
        "val": True,
        "split": "val",
        "task": "detect",
        "mode": "train",
    },
    **{"copy_paste": 0, "erasing": 0, "auto_augment": None, "time": None, "classes": None},
}
"""The value at which a refused argument only says what happens anyway."""
_UNUSED_BY_RT_DETR = ("box", "cls", "dfl", "cls_pw", "iou", "agnostic_nms", "nms", "rect")
_ALIASES = {
    "lr": "lr0",
    "learning_rate": "lr0",
    "batch_size": "batch",
    "image_size": "imgsz",
    "img_size": "imgsz",
    "weights": "pretrained",
}


def settable(given: Mapping[str, Any]) -> dict[str, Any]:
    """Less those that say what happens anyway. It refuses what is wrong in any release."""
    given = {
        name: value for name, value in given.items() if (name, value) not in _TRUE_ANYWAY.items()
    }
    for name, value in given.items():
        if name in REFUSED:
            raise InputError(f"{name}: cannot be set. {REFUSED[name]}.")
        if name in SHAPING and (type(value) is not int or value < 1):
            why = " It would be chosen by the free memory." if name == "batch" else ""
            raise InputError(f"{name}: {value!r} is not a whole number above 0.{why}")
    return given


def checked(
    given: Mapping[str, Any], about: Mapping[str, Any], *, gpu: bool, rt_detr: bool
) -> dict[str, Any]:
    """The arguments that change a trial: `SHAPING`, and those that depart from the defaults.

    `about` is what the installation says of itself.
    """
    defaults, release = about["defaults"], f"Ultralytics {about['version']}"
    for name in given:
        if name not in defaults:
            word, usable = name.rpartition(".")[2], sorted(defaults.keys() - REFUSED.keys())
            near = _ALIASES.get(word) or nearest(word, usable)
            fix = f"Did you mean '{near}'?" if near else f"It takes: {', '.join(usable)}."
            raise InputError(f"{name}: {release} has no such argument. {fix}")
        if rt_detr and name in _UNUSED_BY_RT_DETR:
            raise InputError(f"{name}: RT-DETR does not read it. Remove it for this model.")
    automatic = str(given.get("optimizer", defaults["optimizer"])).lower() == "auto"
    # A file that sets these still runs on a CPU, where two variants cannot differ by them alone.
    idle = () if gpu else ("workers", "channels_last", *["amp"] * (given.get("amp") != "bf16"))
    return {name: defaults[name] for name in SHAPING} | {
        name: value
        for name, value in given.items()
        if name not in idle and (value != defaults[name] or (automatic and name in CHOSEN_BY_AUTO))
    }
