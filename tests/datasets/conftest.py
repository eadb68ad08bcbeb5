"""Small datasets, written to disk in each format."""

import json
from dataclasses import dataclass
from xml.sax.saxutils import escape

import numpy as np
import PIL.Image
import pytest

from orchestrator.datasets.load import survey
from orchestrator.datasets.options import DataOptions


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    if isinstance(content, np.ndarray):
        PIL.Image.fromarray(content).save(path)
    else:
        path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def picture(seed, width=64, height=48):
    coarse = np.random.default_rng(seed).integers(0, 256, (24, 24, 3), np.uint8)
    return np.array(PIL.Image.fromarray(coarse).resize((width, height)))


@dataclass
class Item:
    name: str
    split: str
    pixels: np.ndarray
    boxes: list
    """(class name, x1, y1, x2, y2)"""


class Files:
    """Writers for each format. Each returns the path that a user would give."""

    classes = ("car", "Schiff&Kahn", "船")
    put = staticmethod(put)
    picture = staticmethod(picture)

    def items(self, seed=0, count=9):
        rng = np.random.default_rng(seed)
        items = []
        for index in range(count):
            width, height = rng.integers(40, 90, 2).tolist()
            boxes = set()
            for _ in range(rng.integers(index < 3, 4)):
                x1, x2 = sorted(rng.choice(width + 1, 2, replace=False).tolist())
                y1, y2 = sorted(rng.choice(height + 1, 2, replace=False).tolist())
                boxes.add((self.classes[rng.integers(3)], x1, y1, x2, y2))
            name = rng.choice(["a b", "изображение", "x.v2_"]) + str(index)
            name += rng.choice([".png", ".PNG", ".bmp", ".tif", ".jpg", ".JPEG", ".webp"])
            split = ("train", "val", "test")[index % 3]
            items.append(Item(name, split, picture([seed, index], width, height), sorted(boxes)))
        return items

    def _yolo_pair(self, item, images, labels, polygons=False):
        put(images / item.name, item.pixels)
        scale = np.tile(item.pixels.shape[1::-1], 2)
        rows = []
        for name, *corners in item.boxes:
            x1, y1, x2, y2 = corners / scale
            middle = (x1 + x2) / 2
            row = (
                (x1, y1, x2, y1, middle, y2)
                if polygons
                else (middle, (y1 + y2) / 2, x2 - x1, y2 - y1)
            )
            rows.append(" ".join(map(str, [self.classes.index(name), *row])))
        put((labels / item.name).with_suffix(".txt"), "\n".join(rows))

    def yolo(self, root, items):
        for item in items:
            self._yolo_pair(item, root / "images" / item.split, root / "labels" / item.split)
        put(root / "classes.txt", "\n".join(self.classes))
        return root

    def ultralytics(self, root, items):
        self.yolo(root / "data", items)
        keys = {split: [f"images/{split}"] for split in ("train", "val", "test")}
        keys |= {"path": "../data", "names": dict(enumerate(self.classes))}
        return put(root / "configs/mine.yaml", json.dumps(keys, ensure_ascii=False))

    def list_files(self, root, items):
        self.yolo(root, items)
        for split in ("train", "val", "test"):
            lines = [f"C:\\old\\images\\{split}\\{i.name}" for i in items if i.split == split]
            put(root / f"{split}2017.txt", "\r\n".join(lines))
        keys = "".join(f"{s}: ./{root.name}/{s}2017.txt\n" for s in ("train", "val", "test"))
        return put(root / "mine.yaml", f"{keys}nc: 3\nnames: {list(self.classes)}")

    def roboflow(self, root, items):
        for item in items:
            folder = root / item.split.replace("val", "valid")
            self._yolo_pair(item, folder / "images", folder / "labels", polygons=True)
        keys = "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        put(root / "data.yaml", f"{keys}nc: 3\nnames: {list(self.classes)}\nroboflow: {{}}")
        return root

    def beside(self, root, items):
        for item in items:
            self._yolo_pair(item, root / item.split, root / item.split)
        put(root / "train/classes.txt", "\n".join(self.classes))
        return root

    def voc(self, root, items):
        for item in items:
            put(root / "JPEGImages" / item.name, item.pixels)
            objects = "".join(
                f"\n<object><name>{escape(name)}</name><bndbox><xmin>{x1}</xmin><ymin>{y1}</ymin>"
                f"<xmax>{x2}</xmax><ymax>{y2}</ymax></bndbox></object>"
                for name, x1, y1, x2, y2 in item.boxes
            )
            file = (root / "Annotations" / item.name).with_suffix(".xml")
            put(file, f"<annotation>{objects}</annotation>")
        for split in ("train", "val", "test"):
            stems = [item.name.rpartition(".")[0] for item in items if item.split == split]
            put(root / f"ImageSets/Main/{split}.txt", "\n".join(stems))
        return root

    def coco(self, root, items):
        ids = dict(zip([*self.classes, "unused"], [3, 20, 100, 101], strict=True))
        for split in ("train", "val", "test"):
            own = [item for item in items if item.split == split]
            for item in own:
                put(root / f"{split}2017" / item.name, item.pixels)
            document = {
                "categories": [{"id": number, "name": name} for name, number in ids.items()],
                "images": [{"id": f"i{i}", "file_name": item.name} for i, item in enumerate(own)],
                "annotations": [
                    {"image_id": f"i{i}", "category_id": ids[name], "bbox": [x, y, x2 - x, y2 - y]}
                    for i, item in enumerate(own)
                    for name, x, y, x2, y2 in item.boxes
                ],
            }
            put(root / f"annotations/instances_{split}2017.json", json.dumps(document))
        return root

    def exdark(self, root, items):
        listing = ["Name | Class | Light | In/Out | Train/Val/Test", "absent.jpg 1 1 1 1"]
        for item in items:
            put(root / "ExDark/Car" / item.name, item.pixels)
            rows = [
                f"{n} {x} {y} {x2 - x} {y2 - y} 0 0 0 0 0 0 0" for n, x, y, x2, y2 in item.boxes
            ]
            put(root / f"Annno/Car/{item.name}.txt", "\n".join(["% bbGt version=3", *rows]))
            listing.append(f"{item.name} 1 1 1 {('train', 'val', 'test').index(item.split) + 1}")
        put(root / "imageclasslist.txt", "\n".join(listing))
        return root

    def flat(self, root, pictures):
        """A YOLO dataset with one box on each of the pictures, which are given by path."""
        for name, pixels in pictures.items():
            put(root / "images" / name, pixels)
            put((root / "labels" / name).with_suffix(".txt"), "0 0.5 0.5 0.25 0.25")
        return root


@pytest.fixture
def files():
    return Files()


@pytest.fixture
def root(tmp_path):
    return tmp_path / "my data"


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


@pytest.fixture
def read(cache):
    return lambda path, **keys: survey(DataOptions(path=str(path), **keys), cache)
