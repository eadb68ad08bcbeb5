import os
import pickle
import subprocess
import sys
from zipfile import ZipFile

import pytest

from nets.errors import InputError
from nets.usercode import Code, capture, located, place_of, unchanged

KNOB = "GAIN = 2\n"
# Each way for `mine:gain` to depend on a second file, which is the last one of its project.
PROJECTS = {
    "from-import": {"mine.py": "from knobs import GAIN\ngain = lambda: GAIN", "knobs.py": KNOB},
    "star": {"mine.py": "from knobs import *\ngain = lambda: GAIN", "knobs.py": KNOB},
    "in a function": {
        "mine.py": "def gain():\n    import knobs\n    return knobs.GAIN",
        "knobs.py": KNOB,
    },
    "two steps": {
        "mine.py": "from middle import GAIN\ngain = lambda: GAIN",
        "middle.py": "from knobs import GAIN",
        "knobs.py": KNOB,
    },
    "relative": {
        "mine/__init__.py": "from .deep.gates import gain",
        "mine/deep/gates.py": "from .. import knobs\ngain = lambda: knobs.GAIN",
        "mine/knobs.py": KNOB,
    },
    "dotted": {
        "mine.py": "import parts.knobs\ngain = lambda: parts.knobs.GAIN",
        "parts/knobs.py": KNOB,
    },
    "a folder called nets": {
        "mine.py": "from nets.knobs import GAIN\ngain = lambda: GAIN",
        "nets/knobs.py": KNOB,
    },
    "importlib": {
        "mine.py": "import importlib\ngain = lambda: importlib.import_module('kno' + 'bs').GAIN",
        "knobs.py": KNOB,
    },
    "sys.path": {
        "mine.py": "import os, sys\nsys.path.append(os.path.dirname(__file__) + '/lib')\n"
        "from far_knobs import GAIN\ngain = lambda: GAIN",
        "lib/far_knobs.py": KNOB,
    },
    "runpy": {
        "mine.py": "import runpy\nGAIN = runpy.run_path('knobs.py')['GAIN']\ngain = lambda: GAIN",
        "knobs.py": KNOB,
    },
    "a file beside it": {
        "mine.py": "from pathlib import Path\n"
        "gain = lambda: int((Path(__file__).parent / 'cfg' / 'gain.txt').read_text())",
        "cfg/gain.txt": "2",
    },
    "a relative path": {
        "mine.py": "import json\nGAIN = json.load(open('gain.json'))\ngain = lambda: GAIN",
        "gain.json": "2",
    },
}


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(text.encode())

    return write


def snapshot():
    return capture(["mine:gain"], lambda code: code.resolve("mine:gain")())


@pytest.mark.parametrize("files", PROJECTS.values(), ids=PROJECTS)
def test_an_edit_changes_the_digest_and_not_the_snapshot(project, tmp_path, monkeypatch, files):
    project(files)
    first, (name, text) = snapshot(), list(files.items())[-1]
    project({"notes.py": "", "study.yaml": ""})
    assert snapshot().digest == first.digest
    project({name: text.replace("2", "3")})
    second = snapshot()
    assert second.digest != first.digest
    first.save(tmp_path / "code.zip")
    codes = [Code.load(tmp_path / "code.zip"), pickle.loads(pickle.dumps(second))]
    assert [code.resolve("mine:gain")() for code in codes] == [2, 3]


def test_a_snapshot_runs_where_the_files_are_not(project, tmp_path, tmp_path_factory):
    project(PROJECTS["a folder called nets"])
    snapshot().save(tmp_path / "code.zip")
    script = (
        "import pathlib; from nets.usercode import Code;"
        f"print(Code.load(pathlib.Path('{tmp_path}/code.zip')).resolve('mine:gain')())"
    )
    output = subprocess.check_output(
        [sys.executable, "-c", script], cwd=tmp_path_factory.mktemp("x")
    )
    assert output == b"2\n"


def test_line_ends_written_files_and_libraries_do_not_count(project):
    text = "import PIL, nets.errors\nopen('log.txt', 'a').write('x')\ngain = lambda: 2\n"
    project({"mine.py": text})
    first = snapshot()
    project({"mine.py": text.replace("\n", "\r\n")})
    assert snapshot().digest == first.digest
    assert (list(first.files), list(first.libraries)) == (["mine.py"], ["pillow"])


def test_the_digest_of_plain_modules_is_that_of_stored_trials(project):
    files = {
        "mine/__init__.py": '"""Mine."""',
        "mine/a.py": "import b, torch\nclass G(torch.nn.Module): ...\n",
        "b.py": "",
    }
    project(files)
    assert capture(["mine.a:G"]).digest == "a9374218f6520424d302c40070ae2ea4"


def test_weights_that_a_native_reader_opens_count(project):
    project({"mine.py": "FILE = 'prior.safetensors'\ngain = int", "prior.safetensors": "x"})
    assert set(snapshot().files) == {"mine.py", "prior.safetensors"}


def test_the_files_of_a_manifest_are_found_without_running_them(project, tmp_path):
    project(PROJECTS["relative"] | {"mine/knobs.py": f"open('ran', 'w').close()\n{KNOB}"})
    code = snapshot()
    os.remove("ran")  # noqa: PTH107
    assert unchanged(code.manifest) == code and not (tmp_path / "ran").exists()
    project({"mine/knobs.py": KNOB})
    with pytest.raises(InputError, match=r"knobs\.py has been edited"):
        unchanged(code.manifest)
    with pytest.raises(InputError, match="not in this folder"):
        unchanged({"../outside.py": "0"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("x = 1\n1 / 0", r"parts/knobs.py, line 2: ZeroDivisionError"),
        ("x = 1\n\ndef f(:", r"parts/knobs.py, line 3: SyntaxError"),
        ("import absent", r"parts/knobs.py, line 1: ModuleNotFoundError: No module named 'absent'"),
        ("raise SystemExit(2)", r"parts/knobs.py, line 1: SystemExit"),
    ],
)
def test_an_error_names_the_user_s_line(project, text, message):
    project(PROJECTS["dotted"] | {"parts/knobs.py": text})
    with pytest.raises(InputError, match=message):
        snapshot()


def test_a_later_error_and_a_definition_have_their_lines(project):
    project({"mine.py": "import json\n\ndef gain():\n    return json.loads('')"})
    gain = capture(["mine:gain"]).resolve("mine:gain")
    with pytest.raises(ValueError) as caught:
        gain()
    assert located(caught.value).startswith("mine.py, line 4: JSONDecodeError")
    assert (place_of(gain), place_of(capture)) == ("mine.py, line 3", "")


def test_an_archive_cannot_write_outside_its_folder(tmp_path):
    with ZipFile(tmp_path / "code.zip", "w") as archive:
        archive.comment = b'{"format": 1, "libraries": {}}'
        archive.writestr("../escape.py", "")
    with pytest.raises(InputError, match="damaged"):
        Code.load(tmp_path / "code.zip")


def test_the_metadata_of_an_editable_install_is_not_the_user_s_code(project):
    lists = "from importlib import metadata\nmetadata.packages_distributions()\ngain = 2"
    project({"mine.py": lists, "mine.egg-info/PKG-INFO": "Name: mine\n"})
    project({"mine.egg-info/top_level.txt": "mine\n"})
    assert list(capture(["mine:gain"]).files) == ["mine.py"]
