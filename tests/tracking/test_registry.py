import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest
from mlflow.artifacts import download_artifacts

from nets.errors import InputError
from orchestrator import register
from orchestrator.analysis.findings import champion
from orchestrator.storage.files import TrialFiles
from orchestrator.tracking.connection import connect
from orchestrator.tracking.promotion import objection, score_tags
from orchestrator.tracking.registry import Registry, register_champion, resolve_model
from orchestrator.tracking.tracker import Tracker
from orchestrator.trainers.detector.package import save_package
from orchestrator.workspace import Workspace


@pytest.fixture
def registry(workspace, client):
    return Registry(client, workspace, "placement")


@pytest.fixture
def command(workspace):
    return lambda *words: register.main(["placement", "--workspace", str(workspace.root), *words])


def test_the_first_model_is_champion_and_a_rerun_adds_none(sweep, registry, workspace, weights):
    study, sentence = sweep({"none": [0.3], "simam": [0.5]})
    assert sentence.endswith("models:/placement@champion")
    assert "already" in sweep({"none": [0.3], "simam": [0.5]})[1]
    (version,) = registry.versions()
    assert (version.run_id, version.tags["variant"]) == (study.trials[1].run_id, "simam")
    shutil.rmtree(workspace.trials)
    for uri in ("models:/placement@champion", "models:/placement/1", f"runs:/{version.run_id}"):
        assert resolve_model(workspace, uri).read_bytes() == weights.read_bytes()


def test_a_better_model_takes_over_and_a_rollback_lasts(sweep, registry, command):
    sweep({"none": [0.3]})
    sweep({"none": [0.3], "simam": [0.5]})
    assert registry.aliases() == {"champion": 2}
    command("--rollback")
    assert "stays champion" in sweep({"none": [0.3], "simam": [0.5]})[1]
    assert registry.aliases() == {"champion": 1}
    with pytest.raises(InputError, match="No earlier version"):
        command("--rollback")


def test_a_version_says_why_it_was_chosen_and_by_whom(sweep, registry, command):
    scores = {"none": [0.30, 0.31, 0.32], "simam": [0.50, 0.53, 0.51]}
    sweep(scores)
    sweep(scores)
    version = registry.version(1)
    name, entry = version.description.split("\n\n")
    assert name == "simam seed 2" and "Chosen by the sweep" in entry
    assert "the median of the 3 seeds of simam, and its mAP50:95 is 51.00" in entry
    assert "Against the baseline (none): +20.33 points, 95% interval" in entry
    assert entry.endswith("verdict better.")
    assert [version.tags[key] for key in ("chosen_by", "baseline")] == ["sweep", "none"]
    assert float(version.tags["low"]) < float(version.tags["difference"]) == pytest.approx(0.61 / 3)

    command("--variant", "none", "--seed", "0")
    version = registry.version(2)
    assert (version.tags["chosen_by"], version.tags["verdict"]) == ("hand", "baseline")
    for words in ("by hand (register placement --variant none --seed 0)", "from version 1"):
        assert words in version.description
    assert "one of the 3 seeds" in version.description and "but simam is" in version.description

    command("--rollback")
    sweep(scores)
    version = registry.version(1)
    _, latest, first = version.description.split("\n\n")
    assert "--rollback" in latest and first == entry and version.tags["chosen_by"] == "hand"

    sweep(scores | {"cbam": [0.6, 0.6, 0.61]})
    assert "scored better than version 1" in registry.version(3).description


def test_each_version_is_in_the_models_tab_once(sweep, client, workspace, weights, command):
    study, _ = sweep({"lr=0.1/a": [0.3]})
    client.delete_model_version_tag("placement", "1", "orchestrator.logged_model")  # Cut short.
    sweep({"lr=0.1/a": [0.3]})
    (model,) = client.search_logged_models(["1"])
    run_id = study.trials[0].run_id
    assert (model.name, model.status, model.source_run_id) == ("lr=0_1_a seed 0", "READY", run_id)
    assert {metric.key: metric.value for metric in model.metrics}["map50_95"] == 0.3
    assert len(client.get_metric_history(run_id, "map50_95")) == 3
    stored = download_artifacts(f"{model.artifact_location}/artifacts/weights.safetensors")
    assert Path(stored).read_bytes() == weights.read_bytes()


def test_a_promotion_that_was_cut_short_is_finished_by_the_rerun(sweep, registry, monkeypatch):
    sweep({"none": [0.3]})
    with monkeypatch.context() as patch:
        patch.setattr(Registry, "move", Mock(side_effect=KeyboardInterrupt))
        with pytest.raises(KeyboardInterrupt):
            sweep({"none": [0.3], "simam": [0.5]})
    assert (len(registry.versions()), registry.aliases()) == (2, {"champion": 1})
    sweep({"none": [0.3], "simam": [0.5]})
    assert (len(registry.versions()), registry.aliases()) == (2, {"champion": 2})


def test_a_version_keeps_the_weights_of_its_own_run(
    sweep, registry, command, workspace, weights, make_weights
):
    """Though the trial was trained anew, and though another study registers the same run."""
    study, _ = sweep({"none": [0.3], "simam": [0.2]})
    earlier, retrained = [trial.run_id for trial in study.trials], make_weights()
    for trial in study.trials:
        trial.training = "again"
        shutil.copy(retrained, TrialFiles.of(workspace, trial.identity).weights)
    with Tracker(workspace, study) as tracker:
        tracker.flush()
    for run, expected in [(study.trials[0].run_id, retrained), (earlier[1], weights)]:
        command("--run", run)
        found = resolve_model(workspace, "models:/placement@champion")
        assert found.read_bytes() == expected.read_bytes()

    description = resolve_model(workspace, "models:/placement/1").parents[1] / "MLmodel"
    before = description.read_bytes()
    sweep({"other": [0.1]}, name="other")
    register.main(["other", "--workspace", str(workspace.root), "--run", earlier[0]])
    assert resolve_model(workspace, "models:/other@champion").read_bytes() == weights.read_bytes()
    assert description.read_bytes() == before


def test_other_validation_data_needs_the_printed_command(sweep, registry):
    sweep({"none": [0.3]})
    _, sentence = sweep({"simam": [0.9]}, validation_digest="f" * 32)
    assert "different validation data" in sentence
    assert registry.aliases() == {"champion": 1}
    register.main(shlex.split(sentence.split("orchestrator.register")[1]))
    assert registry.aliases() == {"champion": 2}


@pytest.mark.parametrize(
    ("before", "after", "moves"),
    [
        ({"a": [0.5]}, {"a": [0.5, 0.6, 0.7]}, True),
        ({"a": [0.5]}, {"a": [0.5, 0.4, 0.3]}, False),
        ({"a": [0.5]}, {"b": [0.5]}, False),
        ({"a": [0.5]}, {"b": [0.1, 0.6, 0.6]}, False),
        ({"a": [0.5]}, {"a": [0.5, 0.1, 0.1], "b": [0.1, 0.6, 0.6]}, True),
        ({"a": [0.5]}, {"a": [0.5, 0.1, 0.1], "b": [0.4, 0.4, 0.4]}, False),
    ],
)
def test_better_means_a_higher_score_and_no_lower_a_mean(make_study, before, after, moves):
    earlier, study = make_study(before), make_study(after)
    old = champion(earlier)
    tags = {"identity": old.identity, "validation_digest": earlier.validation_digest}
    tags |= score_tags(earlier, old.identity, old.metrics)
    assert (objection(study, champion(study), tags) == "") == moves


def test_register_picks_a_variant_a_seed_or_an_earlier_run(sweep, registry, command, capsys):
    earlier, _ = sweep({"old": [0.1, 0.2]})
    sweep({"none": [0.3, 0.1, 0.2], "[bold]": [0.5]})
    for words, trial in [
        (["--variant", "none"], "none seed 2"),
        (["--variant", "none", "--seed", "1"], "none seed 1"),
        (["--run", earlier.trials[1].run_id], "old seed 1"),
        ([], "[bold] seed 0"),
    ]:
        command(*words, "--alias", "trying")
        assert registry.aliased("trying").description.startswith(f"{trial}\n")
    assert registry.aliases() == {"champion": 2, "trying": 2}
    capsys.readouterr()
    command("--list")
    assert "[bold] seed 0" in capsys.readouterr().out


def test_mistakes_name_their_fix_and_change_nothing(sweep, registry, command, workspace):
    study, _ = sweep({"none": [0.3]})
    for words, message in [
        (["--variant", "nome"], "Did you mean 'none'"),
        (["--variant", "none", "--seed", "4"], "finished seeds: 0"),
        (["--version", "7"], "It has: 1"),
        (["--run", "0" * 32], "has no run"),
        (["--run", study.parent_run_id], "not a finished trial"),
    ]:
        with pytest.raises(InputError, match=message):
            command(*words)
    for model, message in [
        ("models:/placment@champion", "Did you mean 'placement'"),
        ("models:/it's@champion", "no model named"),
        ("models:/placement@champ", "Did you mean 'champion'"),
        ("models:/placement", "not a model URI"),
        (f"runs:/{study.parent_run_id}", "holds no weights"),
        ("absent.safetensors", "no such weights file"),
    ]:
        with pytest.raises(InputError, match=message):
            resolve_model(workspace, model)
    assert (len(registry.versions()), registry.aliases()) == (1, {"champion": 1})


def test_a_study_of_gans_has_nothing_to_register(make_study, workspace, command):
    make_study({"none": [0.3]}, registers=False).save(workspace)
    with pytest.raises(InputError, match="no model to register"):
        command()


def test_a_mistyped_workspace_is_not_created(tmp_path):
    with pytest.raises(InputError, match="no MLflow database"):
        resolve_model(Workspace(tmp_path / "typo"), "models:/placement@champion")
    assert not (tmp_path / "typo").exists()


@pytest.mark.parametrize("module", ["psycopg", "boto3"])
def test_a_missing_library_names_the_extra(module, client, workspace, port, monkeypatch):
    run = client.create_run(client.create_experiment("direct", "s3://bucket"))
    monkeypatch.setitem(sys.modules, module, None)
    if module == "psycopg":
        monkeypatch.setenv("MLFLOW_TRACKING_URI", f"postgresql+psycopg://127.0.0.1:{port}/mlflow")
    with pytest.raises(InputError, match=f"{module} is not installed.* services extra"):
        resolve_model(workspace, f"runs:/{run.info.run_id}")


def test_a_plain_path_does_not_import_mlflow(weights):
    script = (
        "import sys\n"
        "from orchestrator.tracking.registry import resolve_model\n"
        "print(resolve_model(None, sys.argv[1]), 'mlflow' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", script, weights], text=True)
    assert output == f"{weights} False\n"


def test_a_moved_workspace_keeps_its_models_and_its_new_files(
    tmp_path, sweep, make_study, workspace, weights
):
    earlier, _ = sweep({"none": [0.3]})
    study = make_study({"none": [0.3], "simam": [0.5]})
    shutil.copy(weights, TrialFiles.of(workspace, "simam0").weights)
    moved = Workspace(tmp_path / "artifacts" / "50% é #1")
    moved.root.parent.mkdir()
    shutil.move(workspace.root, moved.root)
    with Tracker(moved, study) as tracker:
        tracker.attach(weights, "report")
        assert tracker.flush()
        assert "version 2" in register_champion(moved, study, study.trials[1], save_package)
    assert study.trials[0].run_id == earlier.trials[0].run_id
    runs = [f"runs:/{trial.run_id}" for trial in study.trials]
    for uri in ("models:/placement/1", "models:/placement@champion", *runs):
        found = resolve_model(moved, uri)
        assert found.is_relative_to(moved.artifacts) and found.read_bytes() == weights.read_bytes()
    assert not workspace.root.exists()

    # MLflow's own tools find a new version, and everything else through a link at the old place.
    client = connect(moved)
    source = client.get_model_version_download_uri("placement", "2")
    assert Path(download_artifacts(source), "MLmodel").is_file()
    workspace.root.symlink_to(moved.root)
    assert client.list_artifacts(study.parent_run_id, "report")


@pytest.mark.slow
def test_a_server_that_stores_the_artifacts(
    sweep, workspace, weights, port, start, tmp_path, monkeypatch
):
    command = [sys.executable, "-m", "mlflow", "server", "--workers", "1", "--port", str(port)]
    (tmp_path / "server").mkdir()
    quiet = {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false", "MLFLOW_MODEL_CATALOG_URI": ""}
    start(command, port, cwd=tmp_path / "server", env=os.environ | quiet)
    monkeypatch.setenv("MLFLOW_TRACKING_URI", f"http://127.0.0.1:{port}")
    study, sentence = sweep({"none": [0.3]})
    assert sentence.endswith("models:/placement@champion")
    assert "already" in sweep({"none": [0.3]})[1]
    assert not workspace.artifacts.exists()
    for uri in ("models:/placement@champion", f"runs:/{study.trials[0].run_id}"):
        assert resolve_model(workspace, uri).read_bytes() == weights.read_bytes()
