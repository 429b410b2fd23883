"""Makes a tool of a config entry that starts a job."""

from agentbot.config.jobs import JobTool
from agentbot.core.errors import OperatorError
from agentbot.core.ids import Rank
from agentbot.core.text import to_json
from agentbot.jobs.call import Call
from agentbot.jobs.schema import COMBINING, input_schema
from agentbot.jobs.tool import Arguments, JobOptions, Result, Run, Tool, schema_check

DONT_WAIT = "Do not wait or poll."


def job_tool(entry: JobTool, run: Run, resume: Run, shows: str) -> Tool:
    """`shows` is what an approval displays above the arguments. It carries secrets, so it is the owner's by default."""
    name = f"start_{entry.name}"
    given: Arguments = {"type": "object"} | entry.input_schema
    # Other arguments are refused. Only `unevaluatedProperties` sees those that an alternative names.
    closing = "unevaluatedProperties" if given.keys() & COMBINING else "additionalProperties"
    try:
        check = schema_check({closing: False} | given)
        schema = input_schema({"additionalProperties": False} | given)
    except ValueError as why:
        raise OperatorError(
            f"the input_schema of the job `{entry.name}` is not a JSON Schema for a tool: {why}"
        ) from None
    if given["type"] != "object" or set(schema["properties"]) & set(JobOptions.model_fields):
        raise OperatorError(
            f"the input_schema of the job `{entry.name}` must be an object without {', '.join(JobOptions.model_fields)}"
        )

    async def approved(call: Call, arguments: Arguments) -> Result:
        if entry.approval:
            await call.approve(f"run {name}", f"{shows}\n{to_json(arguments)}")
        return await run(call, arguments)

    return Tool(
        name=name,
        description=f"{entry.description.strip()} {DONT_WAIT}",
        schema=schema,
        check=check,
        run=approved,
        resume=resume,
        starts_job=True,
        timeout_s=entry.timeout_s,
        least_rank=Rank.OWNER,
    )
