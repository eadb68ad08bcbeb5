import json
import zlib
from pathlib import Path

import numpy as np
import pytest
import torch

from nets.config import ModelConfig
from nets.models.base import ModelSpec


@pytest.fixture(scope="session")
def spec():
    """Makes a spec: by default that of a very small YOLOv7-tiny."""

    def make(classes=2, image_size=64, **config):
        return ModelSpec(
            config=ModelConfig(**{"arch": "yolov7-tiny", "width": 0.125} | config),
            classes=tuple(f"class {index}" for index in range(classes)),
            image_size=image_size,
        )

    return make


@pytest.fixture
def images():
    return torch.rand(2, 64, 96, 3, generator=torch.Generator().manual_seed(0)).permute(0, 3, 1, 2)


@pytest.fixture(scope="session")
def settle():
    """Gives a model the batch-norm values of a trained one, without which its output is flat."""

    def run(model, images):
        generator = torch.Generator().manual_seed(1)
        with torch.no_grad():
            for layer in model.modules():
                if isinstance(layer, torch.nn.BatchNorm2d):
                    layer.momentum = 1.0
                    layer.weight.uniform_(0.3, 0.6, generator=generator)
                    layer.bias.uniform_(-0.3, 0.3, generator=generator)
            model.train()(images)
        return model.eval()

    return run


def draw(name, shape):
    values = np.random.RandomState(zlib.crc32(name.encode())).standard_normal(shape)
    return torch.tensor(values, dtype=torch.float32)


@pytest.fixture(scope="session")
def reference():
    """The official code's output on seeded weights: (official state dict, input, output)."""

    def load(arch, anchors):
        folder = Path(__file__).parents[1] / "reference"
        recorded = json.loads((folder / f"{arch}-forward.json").read_text())
        state = {}
        for key, shape in recorded["state_dict_shapes"].items():
            z = draw(key, shape)
            if key.endswith("num_batches_tracked"):
                state[key] = torch.tensor(0)
            elif key.endswith("anchor_grid"):
                state[key] = anchors.view(shape).clone()
            elif key.endswith("anchors"):
                state[key] = anchors / torch.tensor([8, 16, 32]).view(3, 1, 1)
            elif key.endswith("implicit"):
                state[key] = 0.1 * z + (".im." in key)
            elif len(shape) == 4:
                state[key] = z * recorded["gain"] / np.prod(shape[1:]) ** 0.5
            elif key.endswith("running_var"):
                state[key] = 1 + 0.1 * z.abs()
            else:
                state[key] = 0.1 * z + key.endswith("weight")
        decoded = torch.tensor(recorded["decoded"]).view(recorded["decoded_shape"])
        return state, draw("input", (1, 3, 64, 96)), decoded

    return load
