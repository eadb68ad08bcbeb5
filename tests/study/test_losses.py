"""Heads and losses, as a study plans them."""

import pytest

from nets.errors import InputError

SMALL = "quick: {model.width: 0.0625, train.image_size: 64}\n"
LOSS = "def loss(a, b):\n    return (a - b).abs().mean(1) / 50\n"
GATE = "import torch\nclass Gate(torch.nn.Identity):\n    pass\n"


def test_the_user_s_loss_is_in_the_task_and_the_identity(describer, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "gate.py").write_text(GATE)
    text = f"""{SMALL}settings: {{loss.box: "mine:loss"}}
factors: {{gate: {{none: {{}}, own: {{model.attention: [{{kind: "gate:Gate", at: 76}}]}}}}}}"""

    def grid(source):
        (tmp_path / "mine.py").write_text(source)
        return describer(text).grid()

    alone, both = grid(LOSS)
    assert alone.spec.code is None and set(alone.task(0, 1).code.files) == {"mine.py"}
    assert both.spec.code == both.code and set(both.code.files) == {"mine.py", "gate.py"}
    assert grid(LOSS.replace("50", "51"))[0].digest != alone.digest
    with pytest.raises(InputError, match=r"variant 'none'.*mine.py, line 1.*better box"):
        grid(LOSS.replace("return ", "return -"))


def test_a_study_may_vary_the_head_under_one_recipe(describer):
    levels = "{a: {}, d: {model.head: decoupled}, f: {model.head: anchor-free}}"
    grid = describer(f"{SMALL}factors: {{head: {levels}}}", "loss.object_gain=3").grid()
    assert [each.record.settings.get("loss.object_gain") for each in grid] == [3, 3, None]


@pytest.mark.parametrize(
    "level",
    ["model.head: anchor-free, loss.box_gain: 7", "model.head: decoupled, loss.dfl_gain: 1"],
)
def test_a_level_cannot_set_another_heads_gain(describer, level):
    levels = f"{{a: {{}}, f: {{model.head: anchor-free}}, new: {{{level}, train.lr: 0.1}}}}"
    with pytest.raises(InputError, match=r"head\.new: 'loss.\w+' has no effect at this level"):
        describer(f"{SMALL}factors: {{head: {levels}}}").grid()


@pytest.mark.parametrize(
    ("sets", "message"),
    [
        (["loss.label_smoothing=0.1"], "has one class"),
        (["loss.box=nwd", "loss.box_args={constant: -1}"], "constant is -1"),
        (["model.head=anchor-free", "loss.box_gain=1"], "no effect.*loss.free_box_gain"),
        (["model.head=anchor-free", "loss.assignment=ota"], "no effect"),
        (["loss.dfl_gain=1"], "no effect"),
        (["model.arch=ssd", "model.head=decoupled"], "model.head applies only to"),
    ],
)
def test_what_could_not_take_effect_is_refused(describer, sets, message):
    with pytest.raises(InputError, match=message):
        describer(SMALL, *sets).grid()
