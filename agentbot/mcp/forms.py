"""Puts a server's request for input to the chat, one field at a time."""

import math
from typing import Any

from agentbot.core.text import shorten
from agentbot.jobs.call import Call
from agentbot.jobs.tool import ToolError
from agentbot.mcp.translate import Json

_NOTHING = "-"
_MOST_BUTTONS = 20


async def fill_in(call: Call, request: Json) -> Json:
    """The answer to an elicitation. Silence declines it."""
    schema = request.get("requestedSchema") or {}
    message = f"{shorten(request.get('message', ''), 1500)} {request.get('url', '')}".strip()
    content = {}
    try:
        if not (fields := schema.get("properties")):
            if (await call.ask(message, ("Yes", "No"))).casefold() != "yes":
                return {"action": "decline"}
            return {"action": "accept"} | ({} if "url" in request else {"content": {}})
        for name, field in fields.items():
            about = shorten(f"{field.get('title') or name}: {field.get('description', '')}", 300).rstrip(":")
            value = await _ask(call, f"{message}\n{about}", field, optional=name not in schema.get("required", ()))
            if value is not None:
                content[name] = value
    except ToolError:
        return {"action": "cancel" if call.stopping else "decline"}
    return {"action": "accept", "content": content}


async def _ask(call: Call, question: str, field: Json, optional: bool) -> Any:
    several = field.get("type") == "array"
    options = _options(field.get("items", {}) if several else field)
    buttons = []
    if several or len(options) > _MOST_BUTTONS:
        question += f" ({'any' if several else 'one'} of: {', '.join(options)})"
    elif options:
        buttons = [*options, _NOTHING] if optional else [*options]
    if optional:
        question += f" (optional: {_NOTHING} leaves it out)"
    for problem in ("", "That does not fit. ", "That does not fit either. "):
        answer = (await call.ask(problem + question, buttons)).strip()
        if optional and answer == _NOTHING:
            return field.get("default")
        try:
            if several:
                return [_value(part.strip(), {}, options) for part in answer.split(",")]
            return _value(answer, field, options)
        except ValueError, KeyError:
            continue
    raise ToolError("No answer fitted.")


def _options(field: Json) -> Json:
    """What a person reads, and the value that it stands for."""
    if field.get("type") == "boolean":
        return {"Yes": True, "No": False}
    titled = {str(o.get("title", o["const"])): o["const"] for o in field.get("oneOf") or field.get("anyOf") or ()}
    values = field.get("enum", ())
    return titled or dict(zip(map(str, field.get("enumNames") or values), values, strict=False))


def _value(answer: str, field: Json, options: Json) -> Any:
    if options:
        return options.get(answer) or {label.casefold(): value for label, value in options.items()}[answer.casefold()]
    if field.get("type") not in ("integer", "number"):
        return answer
    number = int(answer) if field["type"] == "integer" else float(answer)
    if not (abs(number) < math.inf and field.get("minimum", number) <= number <= field.get("maximum", number)):
        raise ValueError(answer)
    return number
