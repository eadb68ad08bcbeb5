"""What MLflow's pages say of a model version. Importing this does not import MLflow."""

import json
import re
import shutil
import tempfile
import time
from math import isnan
from typing import TYPE_CHECKING

from orchestrator.tracking import markup
from orchestrator.tracking.artifacts import local_folder
from orchestrator.tracking.connection import log
from orchestrator.tracking.content import FACTOR, key_name
from orchestrator.tracking.promotion import EVIDENCE, Reason
from orchestrator.workspace import Workspace

if TYPE_CHECKING:
    from mlflow import MlflowClient
    from mlflow.entities.model_registry import ModelVersion

CHOSEN_BY = "chosen_by"
LOGGED_MODEL = "orchestrator.logged_model"
LONGEST_DESCRIPTION = 5000
"""MLflow's limit."""


def trial_name(version: "ModelVersion") -> str:
    tags = version.tags
    if "variant" not in tags:  # The user registered it in MLflow.
        return version.description or ""
    fold = f" fold {tags['fold']}" if "fold" in tags else ""
    return f"{tags['variant']} seed {tags.get('seed')}{fold}"


def explain(
    client: "MlflowClient", version: "ModelVersion", decision: str, reason: Reason, *, by_hand: bool
) -> None:
    """Add a dated paragraph after the description's first, unless a sweep has no news."""
    name, number, old = version.name, str(version.version), version.description or ""
    evidence = markup.text(reason.words)
    if not by_hand and CHOSEN_BY in version.tags and evidence in old:
        return
    first, _, earlier = old.partition("\n\n")
    entry = f"{time.strftime('%Y-%m-%d')}: {markup.text(decision)} {evidence}".rstrip()
    text = "\n\n".join(filter(None, [first, entry, earlier]))
    client.update_model_version(name, number, text[:LONGEST_DESCRIPTION])
    # A sweep that only confirms a choice made by hand does not take the credit for it.
    chooser = "hand" if by_hand else version.tags.get(CHOSEN_BY, "sweep")
    for key, value in {**reason.tags, CHOSEN_BY: chooser}.items():
        client.set_model_version_tag(name, number, key, value)
    for key in EVIDENCE:  # New evidence replaces all of the old.
        if reason.tags and key in version.tags and key not in reason.tags:
            client.delete_model_version_tag(name, number, key)


def list_in_experiment(
    client: "MlflowClient", workspace: Workspace, version: "ModelVersion"
) -> None:
    """An experiment's Models tab lists logged models, not versions. So each version gets one."""
    try:
        if LOGGED_MODEL not in version.tags:
            model_id = _log_model(client, workspace, version)
            client.set_model_version_tag(version.name, version.version, LOGGED_MODEL, model_id)
    except Exception:  # Its run or experiment may be deleted, and the version works without.
        log.exception("Version %s is not listed in its experiment", version.version)


def _log_model(client: "MlflowClient", workspace: Workspace, version: "ModelVersion") -> str:
    from mlflow.artifacts import download_artifacts
    from mlflow.entities import LoggedModelOutput, Metric

    run = client.get_run(run_id := str(version.run_id))
    experiment = client.get_experiment_by_name(version.name)
    experiment_id = experiment.experiment_id if experiment else run.info.experiment_id
    link = {
        "mlflow.modelVersions": json.dumps([{"name": version.name, "version": version.version}])
    }
    begun = client.search_logged_models([experiment_id], f"source_run_id = '{run_id}'")
    model = next((each for each in begun if link.items() <= each.tags.items()), None)
    if model is None:
        levels = {k: v for k, v in run.data.params.items() if k.startswith(FACTOR) or k == "seed"}
        name = re.sub(r"[/:.%\"']", "_", trial_name(version))[:250]  # MLflow refuses those.
        model = client.create_logged_model(experiment_id, name, run_id, link, levels)
    source = client.get_model_version_download_uri(version.name, version.version)
    with tempfile.TemporaryDirectory() as scratch:
        package = local_folder(workspace, source) or download_artifacts(
            source, dst_path=scratch, tracking_uri=client.tracking_uri
        )
        if local := local_folder(workspace, model.artifact_location):
            shutil.copytree(package, local, dirs_exist_ok=True)
        else:
            client.log_model_artifacts(model.model_id, str(package))
    # A point that the run has already is only linked to the model, and not added to the run.
    shown = (key_name(version.tags.get("metric", "")), "cost/parameters", "cost/gflops")
    points = [
        Metric(each.key, each.value, each.timestamp, each.step, model_id=model.model_id)
        for each in run.data.to_proto().metrics
        if each.key.removeprefix("test/") in shown and not isnan(each.value)
    ]
    client.log_batch(run_id, points)
    if not (
        run.outputs and model.model_id in {each.model_id for each in run.outputs.model_outputs}
    ):
        client.log_outputs(run_id, [LoggedModelOutput(model.model_id, 0)])
    client.finalize_logged_model(model.model_id, "READY")
    return model.model_id
