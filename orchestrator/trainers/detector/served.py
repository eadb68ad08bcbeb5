"""The entry point of a registered model. It is copied into each package, beside `nets`."""

from typing import Any

import pandas as pd
from mlflow.exceptions import MlflowException
from mlflow.models import set_model
from mlflow.pyfunc import PythonModel, PythonModelContext

from nets.errors import InputError

CORNERS = ("x1", "y1", "x2", "y2")


class ServedDetector(PythonModel):
    """From encoded image files to boxes in their original pixels, one row per image."""

    def load_context(self, context: PythonModelContext) -> None:
        # MLflow runs this file when it saves a package, which should not have to import PyTorch.
        from pathlib import Path

        from nets.evaluation.predictor import Predictor
        from nets.hardware import default_device
        from nets.models.weights import load_model
        from nets.usercode import Code

        config = context.model_config
        device = default_device() if config["device"] == "auto" else config["device"]
        if str(device).startswith("cuda") and default_device().type != "cuda":
            raise MlflowException.invalid_parameter_value(
                f"model_config: device is '{device}', and PyTorch finds no GPU here. Use 'cpu'."
            )
        precision = None if config["precision"] == "auto" else config["precision"]
        code = Code.load(Path(path)) if (path := context.artifacts.get("code")) else None
        model = load_model(Path(context.artifacts["weights"]), code).model
        self._predictor = Predictor(model, device, precision)

    def predict(
        self, context: PythonModelContext, model_input: pd.DataFrame, params: Any = None
    ) -> pd.DataFrame:
        from nets.evaluation.streaming import detect_sources

        confidence = params["confidence"]  # MLflow fills in the signature's default
        if not 0 <= confidence <= 1:
            raise MlflowException.invalid_parameter_value(
                f"confidence must be from 0 to 1, not {confidence}."
            )
        classes = self._predictor.spec.classes
        results = detect_sources(self._predictor, map(bytes, model_input["image"]), confidence)
        rows = []
        for index, result in enumerate(results):
            if isinstance(result, InputError):
                raise MlflowException.invalid_parameter_value(f"Row {index}, {result}")
            found = result.detections
            columns = found.boxes.tolist(), found.scores.tolist(), found.labels.tolist()
            rows.append(
                [
                    dict(zip(CORNERS, box, strict=True), score=score, label=i, name=classes[i])
                    for box, score, i in zip(*columns, strict=True)
                ]
            )
        return pd.DataFrame({"detections": rows})


set_model(ServedDetector())
