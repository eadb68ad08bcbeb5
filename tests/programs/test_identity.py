"""Which edits retrain a program, and that a trial runs the files as they were."""

import os
import shutil
import subprocess
import sys
import venv
from dataclasses import replace
from zipfile import ZipFile

import pytest

from nets.errors import InputError
from orchestrator.storage.backend import Storage
from orchestrator.trainers.programs.code import files, snapshot
from tests.programs.conftest import Folder

VALUE = "VALUE = 1\n"
PYTHON = ["python", "train.py", "{seed}", "{out}"]
# The script's body, the file that decides its score, and any other files.
READERS = {
    "import": ("from helper import VALUE", "helper.py", {}),
    "in a function": ("def f():\n import a.b\n return a.b.VALUE\nVALUE = f()", "a/b.py", {}),
    "relative": ("from a.b import VALUE", "a/c.py", {"a/b.py": "from .c import VALUE"}),
    "star": ("from a import *\nVALUE = b.VALUE", "a/b.py", {"a/__init__.py": "__all__ = ['b']"}),
    "own nets": ("from nets.model import VALUE", "nets/model.py", {"nets/__init__.py": ""}),
    "dynamic": (
        "import importlib\nVALUE = importlib.import_module('zoo.m' + str(2 + 3)).VALUE",
        "zoo/m5.py",
        {},
    ),
    "sys.path": ("sys.path.insert(0, 'lib')\nfrom helper import VALUE", "lib/helper.py", {}),
    "sibling": (
        "sys.path.append(str(Path(__file__).resolve().parent.parent / 'common'))\n"
        "from helper import VALUE",
        "../common/helper.py",
        {},
    ),
    "parent": ("sys.path.append('..')\nfrom shared.x import VALUE", "../shared/x.py", {}),
    "config": ("VALUE = int(open('config.yaml').read()[-2])", "config.yaml", {}),
    "config in a config": (
        "VALUE = int(open(open('a.yaml').read().split()[1]).read()[-2])",
        "more/b.toml",
        {"a.yaml": "base: more/b.toml"},
    ),
    "built name": ("n = 'ab'[0]\nVALUE = int(open(f'c/{n}{n}.cfg').read()[-2])", "c/aa.cfg", {}),
    "ending": ("VALUE = int(open(chr(113) + '.csv').read()[-2])", "q.csv", {}),
    "data folder": ("VALUE = int(next(Path('data').iterdir()).read_text()[-2])", "data/x.bin", {}),
    "data above": ("VALUE = int(open('../sets/x.csv').read()[-2])", "../sets/x.csv", {}),
    "start": (
        "VALUE = int((Path('checkpoints') / 'start.pt').read_text()[-2])",
        "checkpoints/start.pt",
        {},
    ),
    "prompt": ("VALUE = int(open('prompt.md').read()[-2])", "prompt.md", {}),
    "prompts": ("VALUE = int(open(f'texts/{chr(113)}.md').read()[-2])", "texts/q.md", {}),
    "subprocess": (
        "import subprocess\nVALUE = int(subprocess.getoutput('python tools/x.py --fast'))",
        "tools/y.py",
        {"tools/x.py": "import y; print(y.VALUE)"},
    ),
}


def edit(path):
    path.write_text(path.read_text().replace("= 1", "= 2"))


def check_followed(folder, name):
    """The edit retrains and is named, and a task from before it still runs the old file."""
    task = folder.plan()
    edit(folder.path / name)
    assert folder.run(task)["score"] == 1
    assert f"{os.path.basename(name)} has changed" in folder.summary()  # noqa: PTH119
    assert (new := folder.plan()).identity != task.identity
    assert folder.run(new)["score"] == 2


@pytest.mark.parametrize("kind", READERS)
def test_what_a_script_runs_or_reads_counts_and_is_frozen(folder, kind):
    body, name, others = READERS[kind]
    folder.write({name: VALUE, **others})
    folder.script(f"{body}\nreport(score=VALUE)")
    check_followed(folder, name)


COMMANDS = {
    "wrapper": (["bash", "go.sh"], {"go.sh": 'python "$(dirname "$0")/train.py" "$@"'}),
    "executable": (["./go.sh"], {"go.sh": '#!/bin/sh\ncd src && exec python -m main "$@"'}),
    "module": (["python", "-m", "app"], {"app/__main__.py": "import train"}),
    "inline": (["python", "-c", "import json, train"], {}),
    "shell line": (["sh", "-c", 'python train.py "$0" "$1"'], {}),
}


@pytest.mark.parametrize("kind", COMMANDS)
def test_the_script_is_found_behind_any_command(folder, kind):
    run, others = COMMANDS[kind]
    place = "src/" if kind == "executable" else ""
    folder.write({f"{place}helper.py": VALUE, **others})
    folder.script(
        "import helper\nreport(score=helper.VALUE)", "src/main.py" if place else "train.py"
    )
    if place:
        (folder.path / "go.sh").chmod(0o755)
    folder.study("{seed}", "{out}", run=run)
    check_followed(folder, f"{place}helper.py")


@pytest.mark.parametrize("name", ["a.out", "server.log"])
def test_an_argument_counts_though_it_ends_like_a_log(folder, name):
    folder.write({name: VALUE})
    folder.script("report(score=int(open(ARGUMENTS[0]).read()[-2]))")
    folder.study(f"./{name}")
    check_followed(folder, name)


@pytest.mark.parametrize("shell", [False, True])
def test_a_configuration_file_that_an_environment_variable_names_counts(folder, monkeypatch, shell):
    folder.write({"x/a.yaml": VALUE, "x/b.yaml": VALUE, "go.sh": 'python train.py "$@" "$CHOSEN"'})
    path = "ARGUMENTS[0]" if shell else "os.environ['CHOSEN']"
    folder.script(f"report(score=int(open({path}).read()[-2]))")
    folder.study("{seed}", "{out}", run=["bash", "go.sh"] if shell else ["python", "train.py"])
    monkeypatch.setenv("CHOSEN", "x/b.yaml")
    other = folder.plan().identity
    monkeypatch.setenv("CHOSEN", "x/a.yaml")
    assert folder.plan().identity != other
    check_followed(folder, "x/a.yaml")


def test_credentials_are_not_kept_with_a_trial(folder, monkeypatch):
    key = '{"private_key": "-----BEGIN PRIVATE KEY-----%s-----END PRIVATE KEY-----"}'
    folder.write({"account.json": key % "old", ".env": "A=1", "net.yaml": "depth: 2"})
    folder.write({"hub.json": key % "other"})
    names = "os.environ['MY_CREDENTIALS'], os.environ['HUB'], '.env', 'net.yaml'"
    folder.script(f"[open(name) for name in ({names})], report(score=1)")
    monkeypatch.setenv("MY_CREDENTIALS", str(folder.path / "account.json"))
    monkeypatch.setenv("HUB", str(folder.path / "hub.json"))
    assert folder.run(task := folder.plan())["score"] == 1
    assert ZipFile(folder.files.code).namelist() == ["net.yaml", "train.py"]
    folder.write({"account.json": key % "renewed"})
    assert folder.plan().identity == task.identity


def test_a_program_in_another_language_counts_with_its_sources(folder):
    main = (
        'require "./li" . "b.pm"; open(F, ">$ARGV[1]/metrics.jsonl"); print F "{\\"score\\": $v}";'
    )
    folder.write({"main.pl": main, "lib.pm": "$v = 1;\n"})
    folder.study("{seed}", "{out}", run=["perl", "main.pl"])
    if not shutil.which("perl"):
        pytest.skip("needs perl")
    check_followed(folder, "lib.pm")


@pytest.mark.parametrize("argument", ["{file}", "--file={file}", "{settings}", "absolute"])
def test_a_file_that_a_setting_names_counts_for_its_own_variant(folder, argument):
    folder.write({"odd name.yaml": VALUE, "other.yaml": VALUE})
    folder.script("""
        name = ARGUMENTS[0].split("=")[-1]
        name = json.load(open(name))["file"] if name.endswith("js" "on") else name
        report(score=int(open(name).read()[-2]))
    """)
    name = str(folder.path / "odd name.yaml") if argument == "absolute" else "odd name.yaml"
    levels = {"a": {}, "b": {"file": "other.yaml"}}
    folder.study(
        argument.replace("absolute", "{file}"), settings={"file": name}, factors={"f": levels}
    )
    folder.plan()
    other = folder.grid[1].digest
    check_followed(folder, "odd name.yaml")
    assert folder.grid[1].digest == other


def test_notes_studies_environments_and_unused_code_retrain_nothing(folder, tmp_path):
    folder.script("""
        import glob
        glob.glob("*.yaml"), glob.glob("*.txt"), "outputs", "runs", ".venv", "docs", "plot.png"
        report(score=1)
    """)
    before = folder.plan().identity
    folder.run()
    folder.study(question="Why?", seeds=5)
    names = ["NOTES.md", "notes.txt", "docs/a.md", "plot.py", "outputs/a.json", "sweep.log"]
    folder.write(dict.fromkeys([*names, ".venv/pyvenv.cfg", ".venv/lib/a.py"], "new"))
    folder.write({"second.yaml": "trainer: {kind: function}\nmetric: a"})
    script = folder.path / "train.py"
    script.write_bytes(script.read_bytes().replace(b"\n", b"\r\n"))
    assert folder.plan().identity == before and "Since" not in folder.summary()
    shutil.copytree(folder.path, tmp_path / "moved")
    moved = Folder(tmp_path / "moved")
    assert moved.plan().identity == before


def test_other_projects_beside_the_study_do_not_count(folder):
    folder.write({"../train/a.py": "a", "../b.py": "b", "../c.csv": "c", "../lib/helper.py": ""})
    folder.write({"paths.py": "import sys; sys.path.append('../lib'); UP = '..'"})
    folder.script(
        "import paths, helper\n'//', '/', 'http://a/b'.split('/'), ['train', '*.py', '/tmp/*']"
    )
    assert "retrains: ../lib/helper.py, paths.py, train.py." in folder.summary()


@pytest.mark.parametrize("there_before", [False, True])
@pytest.mark.parametrize("absolute", [False, True])
def test_what_runs_write_arrives_and_retrains_nothing(folder, tmp_path, there_before, absolute):
    root = tmp_path / "elsewhere" if absolute else folder.path
    root.mkdir(exist_ok=True)
    if there_before:
        (root / "calls.txt").write_text("by hand\n")
    folder.script("""
        with open(ARGUMENTS[0], "a") as file:
            print(SEED, file=file)
        os.makedirs(ARGUMENTS[1], exist_ok=True)
        Path(ARGUMENTS[1], f"{SEED}.bin").write_text(str(time.time()))
        Path("last.json").write_text(str(time.time()))
        report(score=1)
    """)
    folder.study(*(str(root / name) if absolute else name for name in ("calls.txt", "saved")))
    first = folder.plan()
    for seed in (0, 1):
        folder.run(folder.grid[0].task(seed, 0))
    folder.plan()
    folder.run(folder.grid[0].task(2, 0))
    assert folder.plan().identity == first.identity
    assert (root / "calls.txt").read_text() == "by hand\n" * there_before + "0\n1\n2\n"
    assert len(list((root / "saved").iterdir())) == 3
    assert "calls.txt" in folder.summary().partition("runs write")[2]


def test_the_program_and_the_studys_folder_see_each_others_new_files(folder):
    folder.write({"outputs/old.txt": "old"})
    folder.script("""
        import shutil
        shutil.rmtree("outputs")
        os.makedirs("outputs/deep")
        for name in ("outputs/deep/started", "passing"):
            Path(name).write_text("here")
        while not os.path.exists("go" + " on"):
            time.sleep(0.02)
        os.replace("passing", "kept.txt")
        report(score=1)
    """)

    def answer(news):
        if (folder.path / "outputs/deep/started").exists():
            (folder.path / "go on").touch()

    assert folder.run(report=answer) and (folder.path / "kept.txt").read_text() == "here"
    assert not (folder.path / "passing").exists()


def test_a_rewritten_configuration_is_kept_with_the_trial_and_the_users_stays(folder):
    folder.write({"scores.json": "[1]"})
    folder.script('Path("scores.json").write_text("[1, 2]"); report(score=1)')
    folder.run(task := folder.plan())
    assert (folder.files.folder / "rewritten/scores.json").read_text() == "[1, 2]"
    assert (folder.path / "scores.json").read_text() == "[1]"
    assert folder.plan().identity == task.identity


def test_what_a_program_sets_aside_as_a_backup_survives(folder):
    folder.write({"outputs/best.pt": "old", "a.log": "newer", "a1.log": "older", "zy/x.pt": "old"})
    folder.script("""
        own = "yz"[::-1]
        for old, new in [("outputs", "kept"), (own, "aside"), ("a1.log", "a2.log")]:
            os.rename(old, new)
        os.rename("a.log", "a1.log")
        for path in map(Path, ("outputs/best.pt", "a.log", own + "/x.pt")):
            path.parent.mkdir(exist_ok=True)
            path.write_text("new")
        report(score=1)
    """)
    folder.run()
    expected = dict.fromkeys(["outputs/best.pt", "a.log", "zy/x.pt"], "new")
    expected |= {"kept/best.pt": "old", "aside/x.pt": "old", "a1.log": "newer", "a2.log": "older"}
    assert {name: (folder.path / name).read_text() for name in expected} == expected


def test_trainer_code_alone_decides(folder):
    folder.write({"helper.py": VALUE, "far/away.bin": VALUE})
    folder.script("import helper\nreport(score=helper.VALUE)")
    folder.study(options={"code": ["train.py", "far"]})
    before = folder.plan().identity
    assert "retrains: far/away.bin, train.py." in folder.summary()
    edit(folder.path / "helper.py")
    assert folder.plan().identity == before
    edit(folder.path / "far/away.bin")
    assert folder.plan().identity != before
    folder.study(options={"code": "trian.py"})
    with pytest.raises(InputError, match=r"trainer\.code: nothing matches 'trian\.py'"):
        folder.plan()


@pytest.fixture
def environment(tmp_path):
    """Another interpreter, with a released package and an editable one."""
    venv.create(tmp_path / "env", symlinks=True)
    (site,) = (tmp_path / "env").glob("lib/*/site-packages")
    for name, text in {
        site / "mine.pth": str(tmp_path / "fork"),
        site / "released.py": "",
        site / "released-1.dist-info/RECORD": "released.py,,",
        site / "released-1.dist-info/METADATA": "Name: released\nVersion: 1.0",
        tmp_path / "fork/mine/__init__.py": "import released\nfrom .deep import VALUE",
        tmp_path / "fork/mine/deep.py": VALUE,
    }.items():
        name.parent.mkdir(parents=True, exist_ok=True)
        name.write_text(text)
    return site


@pytest.mark.parametrize("named_in", ["option", "run"])
def test_another_interpreters_installs_count(folder, environment, named_in):
    folder.script("import mine\nreport(score=mine.VALUE)")
    python = "../../env/bin/python"
    if named_in == "run":
        folder.study(run=[python, *PYTHON[1:]])
    else:
        folder.study(options={"python": python})
    check_followed(folder, "../../fork/mine/deep.py")
    assert "installed/mine/deep.py" in ZipFile(folder.files.code).namelist()
    (environment / "released-1.dist-info/METADATA").write_text("Name: released\nVersion: 2.0")
    assert "released's version has changed" in folder.summary()


def test_a_large_file_counts_without_a_copy_and_reaches_a_node_that_lacks_it(
    folder, tmp_path, monkeypatch
):
    for module in (files, snapshot):
        monkeypatch.setattr(module, "SMALL_BYTES", 1000)
    folder.write({"big.bin": " " * 1000 + VALUE})
    folder.script("report(score=int(open('big.bin').read()[-2]))")
    first, storage = folder.plan(), Storage.at(str(tmp_path / "shared"))
    assert list(folder.grid[0].snapshot.copies) == [folder.path / "train.py"]
    edit(folder.path / "big.bin")
    with pytest.raises(InputError, match=r"big\.bin has changed since the sweep began"):
        folder.run(first)
    second = folder.plan()
    assert second.identity != first.identity
    second.prepare(context := replace(folder.context, storage=storage))
    shutil.rmtree(folder.path)
    second.run(context, lambda news: None)
    assert second.metrics(second.result(context)) == {"score": 2}


def test_a_large_file_that_runs_overwrite_is_their_output(folder, monkeypatch):
    for module in (files, snapshot):
        monkeypatch.setattr(module, "SMALL_BYTES", 1000)
    folder.write({"model.pt": "by hand" * 1000})
    folder.script("Path('model.pt').write_text(str(SEED) * 2000); report(score=1)")
    first = folder.plan()
    assert all(folder.run(folder.grid[0].task(seed, 0)) for seed in range(3))
    assert folder.plan().identity == first.identity


def test_planning_a_program_does_not_import_pytorch(folder):
    folder.script("import torch")
    check = "import sys, orchestrator.api as a; a.check(sys.argv[1], workspace=sys.argv[2]); "
    check += "from orchestrator.execution.gpus import visible; import orchestrator.runner.sweep; "
    check += "sys.exit('torch' in sys.modules and not visible())"
    command = [sys.executable, "-c", check, folder.path / "study.yaml", folder.workspace.root]
    environment = os.environ | {"RAY_ADDRESS": "local"}
    assert "version of torch" in subprocess.check_output(command, env=environment, text=True)
