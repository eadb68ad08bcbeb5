import json
import subprocess
import sys

import cv2
import numpy as np
import PIL.Image
import pytest
from ruamel.yaml import YAML

from nets.errors import InputError
from orchestrator.datasets.export import export_splits
from orchestrator.datasets.load import survey
from orchestrator.datasets.options import DataOptions
from orchestrator.datasets.store import original_image


@pytest.fixture
def out(tmp_path):
    return tmp_path / "the export"


def contents(found):
    """What training and scoring see, whatever the images' names and order."""
    result = {}
    for split, part in found.splits.items():
        truth = part.truth
        flags = np.zeros(len(truth.crowd)) if truth.difficult is None else truth.difficult
        rows = np.column_stack([truth.labels, truth.boxes.round(2), truth.crowd, flags])
        result[split] = (
            truth.classes,
            sorted(
                (original_image(part.pool, row).tobytes(), sorted(rows[truth.image == i].tolist()))
                for i, row in enumerate(part.rows)
            ),
        )
    return result


@pytest.mark.parametrize("layout", ["voc", "coco", "roboflow"])
def test_an_export_reads_back_the_same_and_links_its_images(files, root, read, out, layout):
    found = read(getattr(files, layout)(root, files.items()))
    export_splits(found.splits, out)
    assert sorted(path.name for path in out.iterdir()) == ["data.yaml", "images", "labels"]
    assert [path.is_symlink() for path in out.glob("images/*/*")] == [True] * 9
    again = read(out)
    assert contents(again) == contents(found) and again.audit["problems"] == []


def test_simulated_scenes(cache, read, out):
    found = survey(DataOptions(simulated={"train": 4, "val": 2, "test": 0}), cache)
    assert contents(read(export_splits(found.splits, out))) == contents(found)


def test_images_that_others_would_decode_differently_are_rewritten(files, root, read, out):
    exif = PIL.Image.Exif()
    exif[0x0112] = 6
    jpeg = cv2.imencode(".jpg", files.picture(0))[1].tobytes()
    deep = cv2.imencode(".png", files.picture(1).astype(np.uint16) * 16)[1].tobytes()
    images = {"short.jpg": jpeg[:-6], "trailer.jpg": jpeg + b"more", "deep.png": deep}
    images |= {"grey.tif": files.picture(2)[..., 0].astype(np.uint16), "turned.jpg": jpeg}
    files.flat(root, {f"val/{name}": content for name, content in images.items()})
    PIL.Image.fromarray(files.picture(3)).save(root / "images/val/turned.jpg", exif=exif)
    part = read(root).splits["val"]
    export_splits({"val": part}, out)
    for row, path in enumerate(sorted(out.glob("images/val/*"))):
        assert not path.is_symlink()
        assert np.array_equal(PIL.Image.open(path), original_image(part.pool, row))
    assert row == 4


def test_clashing_names_ignored_regions_and_awkward_classes(files, root, read, out):
    classes = ["no", "1e3", "a: b", "#x", 'it\'s "so"', "null", "船"]
    names = [
        "a.png",
        "a.jpg",
        "A.bmp",
        "x/a.png",
        "x_a.png",
        "classes.png",
        "x/" + "n" * 250 + ".png",
    ]
    shapes = [
        f'<box label="{name}" xtl="1" ytl="2" xbr="{9 + n}" ybr="9">{flag}</box>'
        for n, name in enumerate(c.replace('"', "&quot;") for c in classes)
        for flag in [
            f'<attribute name="{["occluded", "difficult", "is_crowd"][n % 3]}">true</attribute>'
        ]
    ]
    for seed, name in enumerate(names):
        files.put(root / "val" / name, files.picture(seed))
    images = (f'<image name="val/{n}">{"".join(shapes[:i])}</image>' for i, n in enumerate(names))
    images = [*images, f'<image name="z.png">{"".join(shapes)}</image>']
    files.put(root / "val/z.png", files.picture(9))
    files.put(root / "annotations.xml", f"<annotations>{''.join(images)}</annotations>")
    found = read(root)
    description = export_splits(found.splits, out)
    assert contents(read(out)) == contents(found)
    assert len(list(out.glob("labels/val/*.txt"))) == 8
    assert len((out / "labels/val/z.txt").read_text().splitlines()) == 3
    older_yaml = YAML(typ="safe", pure=True).load("%YAML 1.1\n---\n" + description.read_text())
    assert older_yaml["names"] == sorted(classes)


def test_nothing_is_lost_and_an_interrupted_export_can_be_repeated(files, root, read, out):
    found = read(files.yolo(root, files.items()))
    mine = files.put(out / "labels/mine.txt", "kept")
    for folder, cause in [
        (out, "not empty"),
        (mine, "cannot export"),
        (root / "images/val/x", "inside"),
    ]:
        with pytest.raises(InputError, match=cause):
            export_splits(found.splits, folder)
    assert mine.read_text() == "kept"

    out, last = out / "new", found.splits["test"].files[-1]
    (moved := root / "moved").write_bytes((image := root / last).read_bytes())
    image.unlink()
    with pytest.raises(InputError, match="No such file"):
        export_splits(found.splits, out)
    assert list(out.iterdir()) == []
    moved.rename(image)
    files.put(out / ".partial-export/images/train/stale.png", files.picture(99))  # As after a kill.
    assert contents(read(export_splits(found.splits, out))) == contents(found)


def test_the_command_exports_no_leak(files, root, out, tmp_path):
    def data(folder, root=root):
        command = [sys.executable, "-m", "orchestrator.data", root, "--json", "--export", folder]
        return subprocess.run(
            [*command, "--workspace", tmp_path / "runs"], capture_output=True, text=True
        )

    pictures = {
        f"train/{name}.png": files.picture(n) for n, name in enumerate("abcdefghijklmnopqrst")
    }
    files.flat(root, pictures | {"val/u.png": files.picture(0), "val/v.png": files.picture(50)})
    refused = data(root / "export")
    assert refused.returncode == 2 and "is inside" in refused.stderr
    copies = {f"val/copy {n}.png": files.picture(n) for n in range(1, 19)}
    refused = data(out, files.flat(tmp_path / "leaky", pictures | copies))
    assert refused.returncode == 2 and "data.resplit" in refused.stderr and not out.exists()
    assert json.loads(data(out).stdout)["export"] == str(out / "data.yaml")
    assert (
        "".join(sorted(path.stem for path in out.glob("images/train/*"))) == "bcdefghijklmnopqrst"
    )
