"""Small datasets that imitate public ones and tools' exports, each with its right values."""

import json
from pathlib import Path

import pytest

from nets.errors import InputError
from nets.images import read_image

CASES = Path(__file__).parent / "cases"


@pytest.mark.parametrize("case", sorted(folder.name for folder in CASES.iterdir()))
def test_a_case_gives_its_expected_values(read, case):
    expected = json.loads((CASES / case / "expected.json").read_bytes())
    path = CASES / case / expected["path"]
    if "images" not in expected:
        with pytest.raises(InputError, match=expected["refused_naming"]):
            read(path)
        return
    found = read(path)
    audit, truth = found.audit, found.whole.truth
    assert (audit["images"], audit["boxes"]) == (expected["images"], expected["boxes"])
    assert sum(map(len, found.splits.values())) == expected["images"]
    # VisDrone's names are fixed by the format, whichever of them have boxes.
    if case != "visdrone-txt":
        assert audit["classes"] == expected["classes"]
    assert {truth.classes[label] for label in truth.labels} == {expected["classes"][0]}
    assert truth.boxes[0].tolist() == pytest.approx(expected["first_box_xyxy_pixels"], abs=0.01)
    if "splits_given" in expected:
        assert audit["splits_given"] == expected["splits_given"]
    if "decoded_max_at_least" in expected:
        assert read_image(found.whole.files[0]).max() >= expected["decoded_max_at_least"]
