"""The entry point of a registered model. It is copied into each package, beside `nets`."""

from pkgutil import resolve_name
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
        """The `loader` takes the artifacts and the settings, where None stands for `auto`.

        It returns the classes, and a function like `nets.evaluation.streaming.detect_sources`.
        """
        config = {k: None if v == "auto" else v for k, v in context.model_config.items()}
        try:
            loader = resolve_name(str(config.pop("loader")))
            self._classes, self._detect = loader(context.artifacts, config)
        except InputError as error:
            raise MlflowException.invalid_parameter_value(f"model_config: {error}") from None

    def predict(
        self, context: PythonModelContext, model_input: pd.DataFrame, params: Any = None
    ) -> pd.DataFrame:
        confidence = params["confidence"]  # MLflow fills in the signature's default
        if not 0 <= confidence <= 1:
            raise MlflowException.invalid_parameter_value(
                f"confidence must be from 0 to 1, not {confidence}."
            )
        classes, results = self._classes, self._detect(map(bytes, model_input["image"]), confidence)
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
