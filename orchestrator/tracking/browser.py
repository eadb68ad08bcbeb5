"""Starting MLflow's pages on a study's factors and metric. MLflow has no setting for either."""

import json
from typing import TYPE_CHECKING

from flask import Response, request
from jinja2.utils import htmlsafe_json_dumps
from mlflow.server import app
from pydantic import JsonValue

from orchestrator.tracking.connection import pages
from orchestrator.tracking.content import VIEW_TAG, read_view

if TYPE_CHECKING:
    from mlflow import MlflowClient

# MLflow keeps its preferences in the browser. Each is written only when our own value for it is
# new, so the user's later changes last.
_SCRIPT = """<script>
for (const [key, value] of Object.entries(%s)) {
  if (localStorage.getItem("orchestrator." + key) !== value) {
    localStorage.setItem("orchestrator." + key, value);
    localStorage.setItem(key, value);
  }
}
</script>"""
_PREFERENCES = {
    "mlflow.workflowType_v1": "machine_learning",
    "mlflow.assistant.fab.autoOpenedOnFirstLoad_v1": True,  # or its panel hides the factors
}
_TABLE = 'MLflowLocalStorage-1.1-ExperimentPage-["%s"]-ReactComponentState'


def set_defaults(client: "MlflowClient") -> None:
    """Call before this process's MLflow server takes its first request."""
    app.view_functions["serve"] = lambda: _front_page(client)
    app.after_request(lambda response: _metric_first(client, response))


def _views(client: "MlflowClient") -> dict[str, dict[str, JsonValue]]:
    """By experiment id."""
    studies = (each for each in pages(client.search_experiments) if VIEW_TAG in each.tags)
    return {each.experiment_id: read_view(each.tags[VIEW_TAG]) for each in studies}


def _front_page(client: "MlflowClient") -> Response:
    tables = {_TABLE % experiment: view for experiment, view in _views(client).items()}
    values = {key: json.dumps(value) for key, value in (_PREFERENCES | tables).items()}
    with app.open_resource(f"{app.static_folder}/index.html", "r", encoding="utf-8") as file:
        page = file.read().replace("</head>", f"{_SCRIPT % htmlsafe_json_dumps(values)}</head>")
    return Response(page, headers={"Cache-Control": "no-store"})


def _metric_first(client: "MlflowClient", response: Response) -> Response:
    """The compare page plots whichever metric a run lists first."""
    if request.path != "/ajax-api/2.0/mlflow/runs/search" or response.status_code != 200:
        return response
    answer, views = response.get_json(), _views(client)
    for run in answer.get("runs", []):
        first = views.get(run["info"]["experiment_id"], {}).get("orderByKey")
        metrics = run["data"].get("metrics", [])
        metrics.sort(key=lambda metric: f"metrics.`{metric['key']}`" != first)
    response.set_data(json.dumps(answer))
    return response
