import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from mlflow.utils.validation import _validate_metric_name

from orchestrator.tracking.content import key_name
from orchestrator.words import redact


@settings(derandomize=True, database=None, deadline=None)
@given(st.sets(st.text("a/._ ()@\n船", max_size=4) | st.text(max_size=300), max_size=8))
def test_names_are_valid_and_distinct(texts):
    keys = texts | {f"class/{text}/map50" for text in texts}
    names = {key_name(key) for key in keys}
    assert len(names) == len(keys)
    for name in names:
        _validate_metric_name(name)


@pytest.mark.parametrize(
    "uri",
    [
        "https://ada:hunter2@host/path",
        "postgresql://ada:hun/ter2 @host/db",
        "postgresql://host/db?user=ada&password=hunter2",
    ],
)
def test_credentials_are_hidden(uri, monkeypatch):
    monkeypatch.setenv("MLFLOW_TRACKING_URI", uri)
    text = redact(f"could not reach {uri} for models:/placement@champion")
    assert "ter2" not in text
    assert "host" in text
    assert text.endswith("models:/placement@champion")
