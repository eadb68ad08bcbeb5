"""Lists that several factors give add up."""

from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from nets.diagram.blocks import totals
from nets.diagram.changes import distinct
from nets.errors import InputError
from orchestrator.reference import editor_schema
from orchestrator.yamlfile import parse_yaml

SE, SIMAM = "{kind: se, at: neck.p3}", "{kind: simam, at: 76}"


def crossed(first, second):
    return f"factors: {{f: {{no: , a: {{{first}}}}}, g: {{no: , b: {{{second}}}}}}}\n"


def kinds(made):
    models = {name: made.settings(levels).model for name, levels in made.grid().items()}
    return {name: [entry.kind for entry in model.attention] for name, model in models.items()}


def test_two_attention_modules_are_two_factors(describer):
    study = describer(crossed(f"model.attention: [{SE}]", f"model.attention: [{SIMAM}]"))
    expected = {"no+no": [], "no+b": ["simam"], "a+no": ["se"], "a+b": ["se", "simam"]}
    assert kinds(study.plan) == expected
    written_out = describer(f"settings: {{model.attention: [{SE}, {SIMAM}]}}")
    assert study.grid()[-1].key == written_out.grid()[0].key


@pytest.mark.parametrize(
    ("first", "second", "places"),
    [
        ("model.c3: [neck.p3]", "model.c3: [neck.p4]", "neck.p3 neck.p4"),
        ("model.c3: [neck.p3]", "model.blocks: [{at: neck.p4, kind: x}]", "neck.p3 neck.p4"),
        (
            "model.blocks: [{at: [neck.p3, neck.p5], kind: x}]",
            "model: {blocks: [{at: neck.p4, kind: y}]}",
            "neck.p3 neck.p5 neck.p4",
        ),
        ("model.c3: [neck.p3]", f"model.attention: [{SE}]", "neck.p3"),
    ],
)
def test_replacements_of_different_places_add_up(plan, first, second, places):
    assert plan(crossed(first, second)).settings({"f": "a", "g": "b"}).replaced() == places.split()


@pytest.mark.parametrize("lists", [("paper", "[]"), ("[]", "paper")])
def test_an_empty_list_adds_nothing(plan, lists):
    made = plan(crossed(*(f"model.c3: {each}" for each in lists)))
    assert made.settings({"f": "a", "g": "b"}).model.c3 == "paper"


def test_the_sum_replaces_the_shared_list_and_a_repeated_entry_counts_once(plan):
    shared = "settings: {model.attention: [&ca {kind: ca, at: 12}]}\n"
    found = kinds(plan(shared + crossed(f"model.attention: [{SE}]", f"model.attention: [{SIMAM}]")))
    assert list(found.values()) == [["ca"], ["simam"], ["se"], ["se", "simam"]]
    repeated = (f"model.attention: [*ca, {entry}]" for entry in (SE, SIMAM))
    assert kinds(plan(shared + crossed(*repeated)))["a+b"] == ["ca", "se", "simam"]


BLOCK = "model.blocks: [{at: neck.p3, kind: x}]"
REPLACING = "model.attention: [{kind: %s, at: 76, mode: replace}]"


@pytest.mark.parametrize(
    ("first", "second", "cause"),
    [
        (BLOCK, BLOCK.replace("x", "y"), "both replace neck.p3"),
        ("model.c3: [neck.p3]", "model.c3: [neck.p4, 76]", "both replace neck.p3"),
        ("model.c3: paper", BLOCK, "both replace neck.p3"),
        (BLOCK, REPLACING % "se", "both replace neck.p3"),
        (REPLACING % "ca", REPLACING % "se", "both replace neck.p3"),
        ("model.c3: paper", "model.c3: [backbone.elan2]", "both set model.c3, and 'paper' is not"),
        ("model.c3: [backbone.elan2]", "model.c3: paper", "both set model.c3, and 'paper' is not"),
    ],
)
def test_a_clash_names_both_levels(plan, tmp_path, first, second, cause):
    with pytest.raises(InputError) as refusal:
        plan(crossed(first, second)).grid()
    start = f"{tmp_path / 'study.yaml'}, factors.f.a and factors.g.b {cause}"
    assert str(refusal.value).startswith(start)


@pytest.mark.parametrize("faulty", ["f.a", "g.b"])
def test_a_fault_is_found_in_its_own_list(plan, faulty):
    lists = [f"model.attention: [{SE}]", "model.attention: [{kind: se}]"]
    with pytest.raises(InputError, match=rf"factors\.{faulty}: model\.attention\.0\.at: "):
        plan(crossed(*(lists if faulty == "g.b" else lists[::-1]))).settings({"f": "a", "g": "b"})


SEARCH = """
factors:
  f: {no: , a: {model.blocks: [{at: $place, kind: $kind, args: {depth: $depth}}]}}
  g: {no: , b: {model.blocks: [{at: [neck.p4], kind: x}], model.levels: [$finest, p4, p5]}}
  h: {no: , c: {model.activation: {kind: ELU, args: {alpha: $alpha}}, model.upsample: $kind}}
search:
  trials: 4
  space:
    place: {choices: [neck.p3, neck.p4]}
    kind: {choices: [y]}
    depth: {low: 1, high: 3}
    finest: {choices: [p2]}
    alpha: {low: 0.5, high: 1.5}
    model.blocks: {choices: [[], [{at: neck.p5, kind: z}]]}
"""


def test_a_search_adds_lists_up_and_fills_in_their_variables(plan):
    Draft202012Validator(editor_schema()).validate(parse_yaml(SEARCH, "text"))
    point = {"f": "a", "g": "b", "h": "c", "place": "neck.p3", "kind": "y", "depth": 2}
    point |= {"finest": "p2", "alpha": 0.7, "model.blocks": [{"at": "neck.p5", "kind": "z"}]}
    model = plan(SEARCH).settings(point).model
    assert [(each.places, each.kind, each.args) for each in model.blocks] == [
        (("neck.p3",), "y", {"depth": 2}),
        (("neck.p4",), "x", {}),
        (("neck.p5",), "z", {}),
    ]
    assert (model.levels[0], model.activation.args, model.upsample) == ("p2", {"alpha": 0.7}, "y")
    with pytest.raises(InputError, match=r"both replace neck\.p4"):
        plan(SEARCH).settings(point | {"place": "neck.p4"})


def test_levels_named_no_give_distinct_variants(plan):
    made = plan("""
        factors:
          small-objects:
            no: {}
            p2: {model.levels: [p2, p3, p4, p5]}
          block:
            no: {}
            mine: {model.blocks: [{at: neck.p3, kind: "mine:Block", args: {depth: 2}}]}
          loss:
            ciou: {}
            mine: {loss.box: "mine:box_loss"}
    """)
    names = list(made.grid())
    assert (len(names), names[:3]) == (8, ["no+no+ciou", "no+no+mine", "no+mine+ciou"])
    assert made.baseline == {"small-objects": "no", "block": "no", "loss": "ciou"}


def test_lists_add_up_at_a_model_file_s_layers_and_each_is_drawn(describer, plan):
    file = f"settings: {{model.config: '{Path(__file__).parents[1] / 'models/small.yaml'}'}}\n"
    file += "quick: {model.width: 1}\n"
    lists = (f"model.attention: [{{kind: se, at: {at}}}]" for at in (1, "layer.2"))
    records = [each.record for each in describer(file + crossed(*lists)).grid()]
    both = distinct({each.name: each.blocks for each in records})[-1]
    assert [(c.mark, c.block.name) for c in both.changes] == [("added", f"layer.{n}") for n in "12"]
    cost = records[-1].cost
    assert totals(both.blocks) == (cost["parameters"], pytest.approx(cost["gflops"]))
    lists = (f"model.blocks: [{{kind: c2f, at: {at}}}]" for at in (2, "layer.2"))
    with pytest.raises(InputError, match=r"factors\.f\.a and factors\.g\.b both replace layer\.2"):
        plan(file + crossed(*lists)).grid()
