import subprocess
import sys

import pytest

from nets.errors import InputError

LEVELS = "factors: {f: {base: {}, other: %s}}"
SEARCH = "search: {trials: 4, space: {%s}}"
PLACED = LEVELS % "{model.attention: [{kind: simam, at: $place}]}" + "\n"


def bomb(entry):
    rows = [f"a{n}: &a{n} " + entry % ", ".join([f"*a{n - 1}"] * 9) for n in range(1, 30)]
    return "\n".join(["a0: &a0 {x: 1}", *rows])


FILES = [
    ("", "expected keys such as name"),
    ("setings: {}", "setings: unknown key. Did you mean 'settings'?"),
    ("setings:", "Did you mean 'settings'?"),
    ("settings:\ntrain.epochs: 3", "'train.epochs' is a setting. Indent it under 'settings:'"),
    ("name: my study", "name: 'my study' cannot name a study"),
    ("name: 2024", "name: 2024 is not allowed. It must be text, in quotes"),
    ("metric: mAP50", "Did you mean 'map50'?"),
    ("seeds: [0, 1]", "seeds: [0, 1] is not allowed. It must be a whole number"),
    ("quick: {seed: 2}", "quick: unknown key 'seed'. Give the number of runs as 'seeds'"),
    ("quick: {data.path: small}", "quick: 'data.path' cannot differ"),
    ("seeds: 5\nquick: {max_seeds: 2}", "max_seeds is 2 and seeds is 3"),
    # Keys.
    ("settings: {train.epoch: 3}", "unknown key 'train.epoch'. Did you mean 'train.epochs'?"),
    ("settings: {train: {epoch: 3}}", "Did you mean 'train.epochs'?"),
    ("settings: {lr: 0.1}", "Did you mean 'train.lr'?"),
    ("settings: {train: 3}", "It is a group of keys"),
    ("settings: {train.lr: 1, train: {lr: 2}}", "'train.lr' is given twice"),
    ("settings:\n  train.lr: 1\n  train.lr: 2", "line 3: duplicate key 'train.lr'"),
    ("quick: &q {}\nsettings: {<<: *q, train.lr: 1, train.lr: 2}", "duplicate key 'train.lr'"),
    ("settings: {data.extra.x: {pth: a}}", "data.extra.x.pth: unknown key. Did you mean 'path'?"),
    ("settings: {data.extra.x: {split: val}}", "data.extra.x.path: this key is required"),
    ("settings: {data.path: absent}", "absent does not exist. Correct it"),
    ("settings: {data.path: ''}", "data.path: the path is empty"),
    # Values. The demo's quick settings replace the first two, and must not hide them.
    ("settings: {train.epochs: many}", 'settings: train.epochs: "many" is not allowed'),
    ("settings: {model.arch: yolo7}", "Did you mean 'yolov7'?"),
    ("settings: {train.epochs: true}", "It must be a whole number"),
    ("settings: {train.epochs: }", "an empty value is not allowed"),
    ("settings: {train.lr: '0,01'}", "It must be a number, such as 0.01"),
    ("settings: {train.lr: .nan}", "It must be a finite number"),
    ("settings: {train.lr: -1}", "It must be greater than 0"),
    ("settings: {train.image_size: 100}", "It must be a multiple of 32"),
    ("settings: {train.deterministic: yes}", "It must be true or false"),
    ("settings: {resources.compile: on}", "It must be 'auto', or true or false"),
    ("settings: {model.resnet: '50'}", "Remove the quotes"),
    ("settings: {model.c3: ['12']}", 'model.c3.0: "12" is not allowed. Remove the quotes.'),
    ("settings: {model.c3: neck.p3}", "It must be a list, written [a, b], or 'paper'"),
    ("settings: {model.c3: [neck.p33]}", "Did you mean 'neck.p3'?"),
    ("quick: {train.batch: 24}", "quick: train: train.micro_batch (16) must divide"),
    # Factors.
    ("factors: {train.lr: [0.1, 0.01]}", "factors.train.lr: give each level a name and its keys"),
    ("factors: {f: {}}", "factors.f: give each level a name"),
    ("factors: {f: {1: {}, '1': {}}}", "duplicate key '1'"),
    ("factors: {f: {a: {}, a+b: {}}, g: {b+c: {}, c: {}}}", "'a+b+c' is not a unique variant"),
    (LEVELS % "siou", 'factors.f.other: "siou" is not allowed. It must be a map'),
    (
        LEVELS % "{model.attention: [{kind: se, at: 13}]}",
        "other: model: layer 13 is not a place for model.attention",
    ),
    (LEVELS % "{model.attention: [{kind: se, at: neck.p33}]}", "Did you mean 'neck.p3'?"),
    (LEVELS % "{model.attention: [{knd: se, at: 12}]}", "knd: unknown key. Did you mean 'kind'?"),
    (LEVELS % "{model.attention: [{kind: se}]}", "model.attention.0.at: this key is required"),
    (LEVELS % "{model.attention: simam}", "It must be a list"),
    (LEVELS % "{data.split_seed: 1}", "'data.split_seed' is the same for all variants"),
    (LEVELS % "{train.lr: 0.1, model.resnet: 18}", "other: 'model.resnet' has no effect"),
    ("factors: {f: {a: {train.lr: 1}}, g: {b: {train.lr: 2}}}", "both factors.f and factors.g"),
    # Searches.
    ("search: {space: {train.lr: {low: 1, high: 2}}}", "search: give a budget"),
    ("search: {trials: 3}", "nothing to vary"),
    ("search: {trails: 3}", "Did you mean 'trials'?"),
    (SEARCH % "train.lr: {low: 2, high: 1}", "search.space.train.lr: give either"),
    (SEARCH % "train.lr: {lo: 1, high: 2}", "Did you mean 'low'?"),
    (SEARCH % "lr: {low: 1, high: 2}", "Did you mean 'train.lr'?"),
    (SEARCH % "model.c3_depth: {low: 1, high: 3}", "'model.c3_depth' has no effect"),
    (PLACED + SEARCH % "plce: {choices: [12]}", "define $place in search.space"),
    (
        "factors: {f: {1: {}}}\n" + SEARCH % "train.lr: {choices: [1], when: {f: [1]}}",
        "put it in quotes",
    ),
    # YAML.
    ("settings:\n\ttrain.lr: 1", "line 2: "),
    ("question: Does it help: yes", "put text that has ': ' in quotes"),
    ('settings: {data.path: "C:\\data"}', "single quotes"),
    ("seeds: 1\n---\nseeds: 2", "Remove the '---' line"),
    ("settings: *shared", "undefined alias 'shared'"),
    ("settings: {[a]: 1}", "a key cannot be a list"),
    ("question: !!python/name:os.getcwd ''", "Remove the tag"),
    ("question: 2024-13-45", "Put it in quotes"),
    ("question: Größe".encode("latin-1"), "Save it as UTF-8"),
    ("settings: &s {train: *s}", "an alias contains itself"),
    ("seeds: " + "[" * 600, "levels deep"),
    (bomb("[%s]"), "aliases expand past the limit"),
    (bomb("{<<: [%s]}"), "aliases expand past the limit"),
    ("#" * (2**20 + 1), "larger than the limit"),
]
NEED_A_MODEL = [
    (LEVELS % "{loss.box: ciou}", "variants 'base' and 'other' resolve to the same trial"),
    (LEVELS % "{loss.box: sio}", "variant 'other': loss.box"),
    (LEVELS % "{model.attention: [{kind: simm, at: 12}]}", "Did you mean 'simam'?"),
    (LEVELS % "{model.c3: [neck.spp]}", "variant 'other': model.c3"),
    (LEVELS % "{model.weights: absent.pt}", "absent.pt: no such weights file"),
    ("quick: {resources.workers: 3}", "resources.workers (3) must divide"),
    (PLACED + SEARCH % "place: {choices: [13, 64]}", "layer 13 is not a place"),
    (SEARCH % "augment.flip: {low: 0, high: 2}", "augment.flip: 2.0 is not allowed"),
    (
        SEARCH % "train.lr: {choices: [1]}, loss.box: {choices: [sio], when: {train.lr: [1]}}",
        "Did you mean 'siou'?",
    ),
]


@pytest.mark.parametrize(("text", "cause"), FILES + NEED_A_MODEL, ids=lambda text: str(text)[:60])
def test_a_bad_file_is_named_with_its_key_and_fix(describer, tmp_path, text, cause):
    with pytest.raises(InputError) as refusal:
        described = describer(text)
        described.grid(), described.extremes()
    message = str(refusal.value)
    assert message.startswith(str(tmp_path / "study.yaml"))
    assert cause in message
    assert "\n" not in message


@pytest.mark.parametrize(
    ("sets", "options", "cause"),
    [
        (["train.epochs"], {}, "write it as KEY=VALUE"),
        (["epochs=3"], {}, "Did you mean 'train.epochs'?"),
        (["seeds=3"], {}, "--seeds"),
        (["train.epochs=3", "train.epochs=4"], {}, "given twice"),
        (["train.epochs=2.5"], {}, "--set: train.epochs: 2.5 is not allowed"),
        (["train.batch=24"], {}, "--set: train: train.micro_batch (16) must divide"),
        (["model.c3=[12"], {}, "--set model.c3, line 1"),
        (["loss.box=iou"], {}, "--set loss.box: factors.f in"),
        (["model.resnet=18"], {}, "--set: 'model.resnet' has no effect"),
        (["data.path=a"], {"data": "b"}, "already given as b"),
        (["data.simulated.val=9"], {"data": "b"}, "no effect on a real dataset"),
        ([], {"data": ""}, "path is empty"),
        ([], {"seeds": 0}, "--seeds 0: choose from 1"),
        ([], {"trials": 5}, "--trials 5: needs a search section"),
        ([], {"name": "../up"}, "--name ../up: use up to 80"),
    ],
)
def test_a_bad_option_is_named(plan, sets, options, cause):
    with pytest.raises(InputError) as refusal:
        plan(LEVELS % "{loss.box: siou}", *sets, **options)
    assert cause in str(refusal.value)


def test_too_many_trials_are_refused_before_they_are_listed(plan):
    factors = ", ".join(f"f{number}: {{a: , b: }}" for number in range(40))
    with pytest.raises(InputError, match="the limit is 20,000"):
        plan(f"factors: {{{factors}}}")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["absent.yaml"], "absent.yaml: No such file"),
        (["study.yaml", "--set", "train.epoch=1"], "Did you mean 'train.epochs'?"),
        (["study.yaml", "--data", "absent"], "absent: no such folder"),
        (["study.yaml", "--set", "resources.workers=2048"], "resources.workers: 2048 is more than"),
    ],
)
def test_the_command_exits_2_with_one_line(tmp_path, arguments, cause):
    (tmp_path / "study.yaml").write_text(
        "quick: {train.batch: 4096, train.micro_batch: 2, data.simulated: {train: 2, val: 2}}"
    )
    arguments = [tmp_path / name if name.endswith(".yaml") else name for name in arguments]
    command = [sys.executable, "-m", "orchestrator.sweep", *arguments, "--dry-run"]
    command += ["--address", "local", "--workspace", tmp_path]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 2
    assert cause in result.stderr
    assert len(result.stderr.splitlines()) == 1
