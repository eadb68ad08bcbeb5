import numpy as np
import pytest
import torch
from PIL import Image

from nets.config import ModelConfig
from nets.models.base import ModelSpec
from nets.models.build import build
from nets.models.weights import save_model


@pytest.fixture(scope="session")
def model():
    """Untrained, but with batch norms set so that its output depends on the pixels."""
    config = ModelConfig(arch="yolov7-tiny", width=0.125)
    model = build(ModelSpec(config=config, classes=("ship", "[buoy]"), image_size=96))
    for layer in model.modules():
        if isinstance(layer, torch.nn.BatchNorm2d):
            layer.momentum = 1.0
    with torch.no_grad():
        model.train()(torch.rand(4, 3, 128, 128, generator=torch.Generator().manual_seed(0)))
    return model.eval()


@pytest.fixture
def project(model, tmp_path, monkeypatch):
    """The current folder, holding `model.safetensors` and six images under `data/images`."""
    monkeypatch.chdir(tmp_path)
    save_model(model, tmp_path / "model.safetensors", confidence=0.02)
    rng = np.random.default_rng(0)
    shapes = [(96, 96), (40, 200), (150, 100), (60, 64), (96, 30), (120, 120)]
    for index, shape in enumerate(shapes):
        path = tmp_path / "data/images" / ("train" if index < 2 else "val") / f"00{index}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(rng.integers(0, 256, (*shape, 3), np.uint8)).save(path)
    return tmp_path
