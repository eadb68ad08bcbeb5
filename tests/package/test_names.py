from pathlib import Path

import pytest

from nets.errors import InputError
from orchestrator.shipped import find_space

SPACES = Path(__file__).parents[2] / "search_spaces"


def test_a_bare_name_is_a_shipped_space_unless_it_is_the_users_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("placement").mkdir(), Path("loss").touch()
    assert find_space(Path("placement")) == SPACES / "placement.yaml"
    # A mistyped path must never run a shipped study in place of the user's own.
    for own in ("loss", "placement.yaml", "mine/placement"):
        assert find_space(Path(own)) == Path(own)
    with pytest.raises(InputError, match=r"placment: no such file.*ablation, .*placement"):
        find_space(Path("placment"))
