import argparse
import json
from pathlib import Path

import spirals
import torch

parser = argparse.ArgumentParser()
parser.add_argument("--width", type=int)
parser.add_argument("--seed", type=int)
parser.add_argument("--out", type=Path)
options = parser.parse_args()

torch.manual_seed(options.seed)
for epoch, metrics in enumerate(spirals.train(options.width, lr=0.01, epochs=9), start=1):
    with (options.out / "metrics.jsonl").open("a") as file:
        print(json.dumps({"epoch": epoch, **metrics}), file=file)
