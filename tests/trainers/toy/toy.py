"""A program whose score follows its rate and its seed, as a script and as a function."""

import json
import os
import random
import sys
import time
from pathlib import Path


def epochs(rate):
    for epoch in range(1, 4):
        # A test that kills the sweep needs some trials to be unfinished, however late it acts.
        time.sleep(600 if rate > 1 and "TOY_STALLS" in os.environ else 0.3)
        yield {"epoch": epoch, "score": rate * epoch + random.random()}


def main(trial):
    for row in epochs(trial.settings["rate"]):
        trial.report(**row)


if __name__ == "__main__":
    random.seed(int(sys.argv[2]))
    for row in epochs(float(sys.argv[1])):
        with Path(sys.argv[3], "metrics.jsonl").open("a") as file:
            print(json.dumps(row), file=file)
