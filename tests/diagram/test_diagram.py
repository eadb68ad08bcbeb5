"""A model's blocks, their changes from the baseline's, and both drawings of them."""

import random
import re
from functools import cache
from itertools import combinations, pairwise
from xml.etree import ElementTree

import pytest

from nets.config import ModelConfig
from nets.diagram.blocks import Block, rounded
from nets.diagram.changes import distinct
from nets.diagram.grid import path_title, paths
from nets.diagram.svg import Drawing
from nets.diagram.text import as_text
from nets.models.base import ModelSpec
from nets.models.cost import blocks, count

EDITS = {
    "baseline": {},
    "p2": {"levels": ["p2", "p3", "p4", "p5"]},
    "no-p5": {"levels": ["p3", "p4"]},
    "p6": {"levels": ["p3", "p4", "p5", "p6"]},
    "block": {"blocks": [{"at": "neck.p3", "kind": "c2f", "args": {"depth": 2}}]},
    "attention": {
        "attention": [
            {"kind": "cbam", "at": "neck.p3"},
            {"kind": "se", "at": "neck.p3", "mode": "inside"},
            {"kind": "se", "at": "neck.p4", "mode": "replace"},
        ]
    },
    "fusion": {"fusion": "weighted", "levels": ["p3", "p4"]},
    "activation": {"activation": "PReLU"},
    "head": {"head": "anchor-free"},
    "timm": {"backbone": "resnet10t", "attention": [{"kind": "se", "at": "backbone.elan3"}]},
}


@cache
def spec(name):
    config = ModelConfig(arch="yolov7-tiny", width=0.25, **EDITS[name])
    return ModelSpec(config=config, classes=("a", "b"), image_size=96)


def changed(name, baseline="baseline"):
    return distinct({each: blocks(spec(each)) for each in (baseline, name)})[-1]


def marks(model):
    found = {}
    for change in model.changes:
        found.setdefault(change.mark, []).append(change.block.name)
    return {mark: " ".join(names) for mark, names in found.items()}


@pytest.mark.parametrize("name", EDITS)
def test_the_blocks_add_up_to_the_model(name):
    parts, total = blocks(spec(name)), count(spec(name))
    assert sum(block.parameters for block in parts) == total["parameters"]
    assert sum(block.gflops for block in parts) == pytest.approx(total["gflops"], rel=1e-12)


def test_a_block_has_its_own_shape_and_cost():
    found = {block.name: block for block in blocks(spec("baseline"))}
    head = found["head.p3"]  # A 3×3 convolution from 16 to 32 channels, and its batch norm.
    assert (head.shape, head.parameters) == ("32×12×12", 16 * 32 * 9 + 2 * 32)
    assert head.gflops * 1e9 == pytest.approx(2 * 16 * 32 * 9 * 12 * 12)
    assert found["detect.p5"].shape == "21×3×3"
    assert blocks(spec("p6"))[-1].shape == "21×2×2"  # The image is padded to 128.


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("baseline", {}),
        (
            "p2",
            {
                "added": "neck.mid3 neck.up2 neck.p2 neck.down3 head.p2 detect.p2",
                "adapted": "neck.p3",
            },
        ),
        ("no-p5", {"removed": "neck.down5 neck.p5 head.p5 detect.p5"}),
        ("block", {"replaced": "neck.p3"}),
        ("attention", {"added": "neck.p3", "replaced": "neck.p4"}),
        ("activation", {}),
        ("head", {"replaced": "detect.p3 detect.p4 detect.p5"}),
    ],
)
def test_only_what_changed_is_marked(name, expected):
    assert marks(changed(name)) == expected


def test_consequences_are_told_from_edits():
    assert marks(changed("fusion", "no-p5")) == {
        "replaced": "neck.up4 neck.up3 neck.down4",
        "adapted": "neck.mid4 neck.p3 neck.p4",
    }
    assert changed("block").summary == "~ neck.p3: ELAN → c2f (depth=2)"
    assert re.fullmatch(r"activation LeakyReLU.* → PReLU", changed("activation").summary)


def test_the_paths_follow_from_the_wiring():
    found = paths(blocks(spec("baseline")))
    titles = [path_title(found[name]) for name in ("backbone.elan4", "neck.spp", "neck.p3")]
    titles += [path_title(found[name]) for name in ("neck.down4", "neck.p5", "head.p3")]
    assert titles == ["Backbone", "Top-down", "Top-down", "Bottom-up", "Bottom-up", "Head"]


def layers(kinds):
    return tuple(
        Block(f"layer.{n}", (f"layer.{n - 1}",) * (n > 0), kind, 8, 2, 16, 10, 0.1)
        for n, kind in enumerate(kinds)
    )


def test_an_inserted_layer_does_not_mark_those_that_it_renumbers():
    model = distinct({"a": layers("abcdef"), "b": layers("abXcdef")})[1]
    assert marks(model) == {"added": "layer.2", "adapted": "layer.3"}
    moved = distinct({"a": layers("abcdefgh"), "b": layers("aXbcdefh")})[1]
    assert (marks(moved)["added"], marks(moved)["removed"]) == ("layer.1", "layer.6")


def test_unrelated_layers_are_another_architecture():
    model = distinct({"a": layers("abcdef"), "b": layers("aUVWXYZ")})[1]
    assert (model.changes, model.summary) == ([], "another architecture")


def random_graph(seed, size):
    rng, found = random.Random(seed), list(layers("a"))
    for n in range(1, size):
        sources = {found[-1].name, *(rng.choice(found).name for _ in range(rng.choice([0, 0, 2])))}
        stride = min(max(int(found[-1].stride * rng.choice([0.5, 1, 1, 1, 1, 2, 2])), 2), 64)
        found.append(Block(f"layer.{n}", tuple(sorted(sources)), "conv", 8, stride, 4, 10, 0.1))
    return tuple(found)


@pytest.mark.parametrize("case", [*EDITS, 12, 30, 90])
def test_no_block_covers_another_and_no_edge_crosses_one(case):
    model = changed(case) if case in EDITS else distinct({"a": random_graph(case, case)})[0]
    svg, boxes = ElementTree.fromstring(Drawing(model).svg()), []
    for group in svg.findall("g[title]"):
        x, y = map(float, re.findall(r"[\d.]+", group.get("transform")))
        width, height = (float(group.find("rect").get(side)) for side in ("width", "height"))
        boxes.append((x, y, x + width, y + height))
    edges = svg.find("path[@class='edge']").get("d").split("M")[1:]
    assert len(boxes) == len(model.blocks) + len(marks(model).get("removed", "").split())
    assert len(edges) == sum(len(block.sources) for block in model.blocks)

    def overlap(a, b):
        return a[0] < b[2] and b[0] < a[2] and a[1] < b[3] and b[1] < a[3]

    assert not any(overlap(*pair) for pair in combinations(boxes, 2))
    for edge in edges:
        for a, b in pairwise([*map(float, point.split(","))] for point in edge.split()):
            segment = (*map(min, a, b), *map(max, a, b))
            assert not any(overlap(segment, box) for box in boxes)


@pytest.mark.parametrize("width", [80, 100])
def test_the_terminal_shows_each_model_once_within_its_width(width):
    variants = {name: blocks(spec(name)) for name in ("baseline", "p2", "no-p5", "block")}
    text = as_text(variants | {"other-loss": variants["p2"], "ssd": ()}, width)
    assert max(map(len, text.splitlines())) <= width
    assert all(block.name in text for block in variants["baseline"])
    assert re.search(r"\np2, other-loss: .* parameters \(\+", text)
    assert re.search(r"\+ neck\.p2 +ELAN +8×24×24 ", text) and "− head.p5" in text
    assert as_text({"ssd": ()}) == ""


@pytest.mark.parametrize(("variants", "size", "most_lines"), [(50, 20, 75), (300, 260, 160)])
def test_many_variants_get_a_line_each(variants, size, most_lines):
    base = random_graph(0, size)
    models = {f"v{n}": (*base[:-1], base[-1]._replace(kind=f"k{n}")) for n in range(variants)}
    lines = as_text(models).splitlines()
    assert len(lines) <= most_lines
    assert f"v49  ~ layer.{size - 1}: k0 → k49" in lines


@pytest.mark.parametrize(
    ("number", "text"), [(0, "0"), (0.04123, "0.0412"), (999_600, "1M"), (37_196_556, "37.2M")]
)
def test_figures_are_short(number, text):
    assert rounded(number) == text
