"""Eight scripts that each keep a core busy: `sweep` against `xargs -P2`. Run it on two cores.

A script's length is in processor time. So it waits for whatever else takes its core, but does not
change with the processor's speed, which on a shared host drifts by more than the overhead.
"""

import argparse
import json
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SCRIPT = """
import json, sys, time
from pathlib import Path

seconds, variant, seed, out = sys.argv[1:]
Path(out).mkdir(exist_ok=True)
value = int(variant) + int(seed)
for epoch in range(1, 11):
    while time.process_time() < float(seconds) * epoch / 10:
        for _ in range(10_000):
            value = (value * 48271 + 1) % 2147483647
    with Path(out, "metrics.jsonl").open("a") as file:
        print(json.dumps({"epoch": epoch, "score": value / 2147483647}), file=file)
"""
VARIANTS, SEEDS = 2, 4


def timed(command: list[str], folder: Path, lines: str = "") -> float:
    began = time.perf_counter()
    subprocess.run(command, cwd=folder, input=lines.encode(), stdout=subprocess.DEVNULL, check=True)
    return time.perf_counter() - began


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=60, help="the length of one script")
    seconds = parser.parse_args().seconds
    with tempfile.TemporaryDirectory() as name:
        folder, script = Path(name), [sys.executable, "work.py", str(seconds)]
        (folder / "work.py").write_text(SCRIPT)
        study = {
            "trainer": {"kind": "command", "run": [*script, "{variant}", "{seed}", "{out}"]},
            "metric": "score",
            "seeds": SEEDS,
            "settings": {"resources.threads": 1},
            "factors": {"number": {f"v{n}": {"variant": 10 * n} for n in range(VARIANTS)}},
        }
        (folder / "study.yaml").write_text(json.dumps(study))
        lines = [f"{10 * n} {s} out-{n}-{s}\n" for s in range(SEEDS) for n in range(VARIANTS)]
        plain = timed(["xargs", "-P2", "-L1", *script], folder, "".join(lines))
        command = [sys.executable, "-m", "orchestrator.sweep", "study.yaml", "--address", "local"]
        sweep = timed(command, folder)
        trials = json.loads((folder / "runs/studies/study.json").read_bytes())["trials"]
    print("Each trial's seconds:", *(f"{trial['seconds']:.1f}" for trial in trials))
    print(f"xargs -P2: {plain:.1f} s. sweep: {sweep:.1f} s, {sweep / plain:.3f} times as long.")


if __name__ == "__main__":
    main()
