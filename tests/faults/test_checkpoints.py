import pytest
import torch

from nets.training.checkpoint import load_newest, save_checkpoint
from tests.training.conftest import make_trainer, scenes  # noqa: F401

DAMAGE = {
    "empty": lambda whole: b"",
    "cut": lambda whole: whole[: len(whole) // 2],
    "unwritten tail": lambda whole: whole[: len(whole) // 2].ljust(len(whole), b"\0"),
    "unwritten": lambda whole: bytes(len(whole)),
}


@pytest.fixture
def saved(make_trainer, tmp_path):  # noqa: F811
    trainer, paths = make_trainer(), [tmp_path / "latest", tmp_path / "previous"]
    for epochs in (1, 2):
        trainer.state.values.fill_(epochs)
        save_checkpoint(trainer, [{"epoch": 1}] * epochs, *paths)
    trainer.state.values.zero_()
    return trainer, paths


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_checkpoint_gives_way_to_the_one_before_and_then_to_none(saved, damage):
    trainer, paths = saved
    for epochs, path in zip((2, 1, 0), [*paths, None], strict=True):
        trainer.state.values.zero_()
        assert len(load_newest(trainer, paths)) == epochs
        assert torch.all(trainer.state.values == epochs)
        if path:
            path.write_bytes(DAMAGE[damage](path.read_bytes()))
