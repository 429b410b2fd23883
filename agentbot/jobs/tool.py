"""What a tool is."""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError, create_model

from agentbot.core.content import Block
from agentbot.core.ids import Rank
from agentbot.core.text import shorten, to_json
from agentbot.core.triggers import JobState

if TYPE_CHECKING:
    from agentbot.jobs.call import Call

type Arguments = dict[str, Any]
LONGEST_S = 30 * 86400  # of a deadline that the model sets


class ToolError(Exception):
    """Goes back to the model as the call's result, so it says how to do better."""


@dataclass(frozen=True, slots=True)
class Outcome:
    state: JobState
    content: str | list[Block]  # the result of a call that did not become a job
    summary: str = ""  # one trusted line for the job's event; by default it quotes the start of the content
    more: bool = False  # the output on disk holds more than the content
    exit_code: int | None = None


Result = str | list[Block] | Outcome
type Run = Callable[[Call, Arguments], Awaitable[Result]]


class JobOptions(BaseModel):
    """The arguments that every tool which starts a job has, beside its own."""

    idempotency_key: str = Field(min_length=1, max_length=200)
    depends_on: list[str] | None = None
    timeout_s: float | None = Field(None, gt=0, le=LONGEST_S)


@dataclass(frozen=True)
class Tool:
    name: str
    description: str
    schema: dict[str, Any]
    check: Callable[[Arguments], Arguments]  # returns what `run` gets, or raises ToolError
    run: Run
    resume: Run | None = None  # finds the work again after a restart, and never repeats it; without it, it is lost
    reads_only: bool = False  # may run beside other such calls
    starts_job: bool = False  # answers with a job's id at once
    timeout_s: float | None = None  # its jobs' deadline, if not the usual one
    least_rank: Rank = Rank.GUEST  # of the chats that have it by default
    needs_chat: bool = False  # so it is not for sub-agents
    most_per_response: int | None = None  # calls; by default 32, and for jobs only their own limit holds
    on_demand: bool = False  # where there are many such tools, the model looks its schema up
    speaks: bool = False  # a call of it counts as a reply to the chat

    @cached_property
    def definition(self) -> str:
        """As the API takes it."""
        schema = {"type": "object", "properties": {}} | self.schema
        if self.starts_job:
            common = schema_of(JobOptions)
            schema["properties"] = schema["properties"] | common["properties"]
            schema["required"] = [*schema.get("required", ()), *common["required"]]
        return to_json({"name": self.name, "description": self.description, "input_schema": schema})


def tool(**traits: Any) -> Callable[[Callable[..., Awaitable[Result]]], Tool]:
    """Make a tool of `async def name(call, ...)`: the docstring describes it and the signature is its schema."""

    def build(function: Callable[..., Awaitable[Result]]) -> Tool:
        fields: dict[str, Any] = {
            name: (parameter.annotation, ... if parameter.default is parameter.empty else parameter.default)
            for name, parameter in list(inspect.signature(function).parameters.items())[1:]
        }
        model = create_model(function.__name__, __config__=ConfigDict(extra="forbid"), **fields)
        return Tool(
            name=function.__name__,
            description=" ".join((function.__doc__ or "").split()),
            schema=schema_of(model),
            check=lambda arguments: dict(validate(model, arguments)),
            run=lambda call, arguments: function(call, **arguments),
            **traits,
        )

    return build


def validate[M: BaseModel](model: type[M], arguments: Arguments) -> M:
    try:
        return model.model_validate(arguments)
    except ValidationError as error:
        problems = "; ".join(f"{'.'.join(map(str, e['loc']))}: {e['msg']}" for e in error.errors()[:5])
        raise ToolError(f"Bad arguments. {problems}. Correct them and call again.") from None


def schema_check(schema: dict[str, Any]) -> Callable[[Arguments], Arguments]:
    """The check for a tool whose schema comes from the config. Raises ValueError if that is no JSON Schema."""
    import jsonschema
    import referencing

    try:
        jsonschema.Draft202012Validator.check_schema(schema)
    except jsonschema.SchemaError as error:
        raise ValueError(shorten(error.message, 200)) from None
    validator = jsonschema.Draft202012Validator(schema, registry=referencing.Registry())  # fetches no $ref

    def check(arguments: Arguments) -> Arguments:
        if error := jsonschema.exceptions.best_match(validator.iter_errors(arguments)):
            raise ToolError(
                f"Bad arguments. {error.json_path}: {shorten(error.message, 300)}. Correct them and call again."
            )
        return arguments

    return check


def schema_of(model: type[BaseModel]) -> dict[str, Any]:
    """Only what helps the model, since it is paid for in every request."""
    full = model.model_json_schema()
    properties = {}
    for name, field in full["properties"].items():
        merged = field.get("anyOf", [{}])[0] | field  # `X | None` is an optional X
        properties[name] = {key: merged[key] for key in ("type", "items", "enum", "description") if key in merged}
    return {"properties": properties} | ({"required": full["required"]} if "required" in full else {})
