import subprocess
import sys

import pytest

import orchestrator

SCRIPT = """
import io, orchestrator

small = {"model.width": 0.125, "train.image_size": 64, "train.epochs": 1, "train.batch": 8}
factors = {"box": {"ciou": {}, "iou": {"loss.box": "iou"}}}
study = {"name": "api", "quick": small, "factors": factors}
keys = {"data.simulated": {"train": 8, "val": 4, "test": 0}, "resources.threads": 1}
options = {"address": "local", "workspace": "w", "output": io.StringIO()}
for seeds in (1, 2):
    ran = orchestrator.run(study, set=keys, seeds=seeds, **options)
again = orchestrator.load("api-demo", workspace="w")
assert again.results == ran.results and again.champion == ran.champion in ("ciou", "iou")
print(ran.results.num_rows, ran.comparisons["variant"].to_pylist(), ran.report.name)
"""


@pytest.mark.slow
@pytest.mark.engine
def test_a_script_beside_its_own_nets_runs_studies_and_loads_them(tmp_path):
    (tmp_path / "nets").mkdir()
    (tmp_path / "nets/__init__.py").touch()
    (tmp_path / "script.py").write_text(SCRIPT)
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert output == "4 ['iou'] report.html\n"


def test_a_study_is_checked_by_name_and_bad_input_raises(tmp_path, capsys):
    options = {"workspace": tmp_path, "address": "local"}
    plan = orchestrator.check("placement", set={"train.recipe": "short"}, seeds=2, **options)
    assert (plan["name"], plan["trials"]) == ("placement-demo", 10)
    assert "neck-102" in capsys.readouterr().out and not (tmp_path / "trials").exists()
    with pytest.raises(orchestrator.InputError, match=r"the study.*Did you mean 'train\.lr'"):
        orchestrator.run({"settings": {"train.lrr": 1}}, **options)


@pytest.mark.parametrize("function", [orchestrator.run, orchestrator.check])
def test_an_unknown_option_is_named(function):
    with pytest.raises(orchestrator.InputError, match=r"option 'seed'\. Did you mean 'seeds'"):
        function("placement", seed=2)
