"""Writing a detector of any trainer as an MLflow pyfunc, which is loaded from code."""

import io
from collections.abc import Iterable, Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

import mlflow.pyfunc
import pandas as pd
import PIL.Image
from mlflow.models import Model, ModelSignature
from mlflow.types import ColSpec, DataType, ParamSchema, ParamSpec, Schema
from mlflow.types.schema import Array, Object, Property

import nets
from nets.evaluation.names import DEFAULT_CONFIDENCE

REQUIREMENTS = ("mlflow", "numpy", "opencv-python-headless", "pandas", "pillow", "pydantic")


def save_pyfunc(
    folder: Path,
    run_id: str,
    *,
    loader: str,
    artifacts: Mapping[str, Path],
    facts: Mapping[str, Any],
    config: Mapping[str, str] = {},
    packages: Iterable[Path] = (),
    requirements: Iterable[str] = (),
    libraries: Mapping[str, str] = {},
) -> None:
    """`loader` is as `served.py` describes it. It is in `nets`, or in one of `packages`.

    `facts` become the metadata, and hold the `confidence`. `requirements` are pinned at their
    versions here, and `libraries` at the given ones.
    """
    confidence = DEFAULT_CONFIDENCE if facts["confidence"] is None else facts["confidence"]
    pinned = {name: metadata.version(name) for name in (*REQUIREMENTS, *requirements)}
    mlflow.pyfunc.save_model(
        str(folder),
        mlflow_model=Model(artifact_path="model", run_id=run_id),
        python_model=str(Path(__file__).with_name("served.py")),
        artifacts={name: str(path) for name, path in artifacts.items()},
        code_paths=[str(path) for path in (Path(nets.__file__).parent, *packages)],
        pip_requirements=[_pinned(*each) for each in sorted({**libraries, **pinned}.items())],
        model_config={"device": "auto", "precision": "auto", "loader": loader, **config},
        signature=_signature(confidence),
        input_example=_example(),
        metadata={"format": 1, **facts, "confidence": confidence},
    )


def _signature(confidence: float) -> ModelSignature:
    numbers = [Property(name, DataType.double) for name in ("x1", "y1", "x2", "y2", "score")]
    box = Object([*numbers, Property("label", DataType.long), Property("name", DataType.string)])
    return ModelSignature(
        Schema([ColSpec(DataType.binary, "image")]),
        Schema([ColSpec(Array(box), "detections")]),
        ParamSchema([ParamSpec("confidence", DataType.double, confidence)]),
    )


def _example() -> pd.DataFrame:
    file = io.BytesIO()
    PIL.Image.new("RGB", (32, 32)).save(file, "PNG")
    return pd.DataFrame({"image": [file.getvalue()]})


def _pinned(name: str, version: str) -> str:
    """Without a build suffix such as +cpu, which PyPI does not have and a GPU would not want."""
    return f"{name}=={version.partition('+')[0]}"
