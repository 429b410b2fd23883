"""The templates' environment. Every value is escaped, and nothing is ever marked as safe."""

import time
from datetime import datetime
from typing import Any
from urllib.parse import urlencode

import jinja2
from jinja2.runtime import Context

from agentbot.core import timing
from agentbot.core.text import duration, head_and_tail, redact, shorten
from agentbot.dispatch.page_access import ROOT
from agentbot.dispatch.spending import dollars
from agentbot.dispatch.timeline import Skipped
from agentbot.store.transcript import Line


def environment(version: int) -> jinja2.Environment:
    """Compiles all templates, so that no screen waits for its own."""
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("agentbot.web.page"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        auto_reload=False,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.globals |= {"url": url, "version": version, "dollars": dollars}
    templates.filters |= {
        "stamp": _stamp,
        "ago": _ago,
        "since": lambda moment: duration(time.time() - moment),
        "duration": duration,
        "count": _count,
        "initial": lambda name: next((char for char in name if char.isalnum()), "·").upper(),
        "in_words": timing.in_words,
        "shorten": shorten,
        "cut": head_and_tail,
        "redact": redact,
    }
    templates.tests["line"] = lambda item: isinstance(item, Line)
    templates.tests["skipped"] = lambda item: isinstance(item, Skipped)
    for name in templates.list_templates():
        templates.get_template(name)
    return templates


def url(path: str = "", /, **fields: Any) -> str:
    query = urlencode({name: value for name, value in fields.items() if value is not None})
    return f"{ROOT}{path and '/'}{path}{query and '?'}{query}"


@jinja2.pass_context
def _stamp(context: Context, moment: float, form: str = "%a %-d %b, %H:%M") -> str:
    return datetime.fromtimestamp(moment, context["zone"]).strftime(form)


@jinja2.pass_context
def _ago(context: Context, moment: float) -> str:
    if (age := time.time() - moment) < 7 * 86400:
        return f"{duration(age).split()[0]} ago" if age >= 60 else "just now"
    return _stamp(context, moment, "%-d %b %Y")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
