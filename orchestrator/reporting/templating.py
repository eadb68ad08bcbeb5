"""The templates of the page and its figures."""

from functools import cache
from math import isfinite

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from orchestrator import words
from orchestrator.reporting import charts, folding, wording
from orchestrator.reporting.advice import advice
from orchestrator.reporting.answer import answer


def template(name: str) -> Template:
    return _environment().get_template(name)


@cache
def _environment() -> Environment:
    environment = Environment(
        loader=PackageLoader("orchestrator.reporting"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.globals.update(
        answer=answer,
        advice=advice,
        wording=wording,
        words=words,
        geometry=charts,
        folding=folding,
        zip=zip,
        isfinite=isfinite,
    )
    return environment
