"""The settings of jobs."""

from typing import Any

from pydantic import Field

from agentbot.config.fields import Name, Variables
from channels.settings import Section, Url


class JobTool(Section):
    name: Name = Field(description="The tool is called `start_<name>`.")
    description: str = Field(description="Tells the model what it does.")
    input_schema: dict[str, Any] = Field({}, description="JSON Schema of its arguments.")
    approval: bool = Field(False, description="Ask an owner before each run.")
    timeout_s: float | None = Field(None, gt=0, description="Its deadline. Default: `jobs.timeout_s`.")


class NamedJob(JobTool):
    command: str = Field(description="A shell command. Each argument is the variable `$ARG_<NAME>`.")
    env: Variables = Field({}, description="Variables that only this job gets.")


class RemoteJob(JobTool):
    url: Url = Field(description="The service's address, without `/jobs`.")
    headers: dict[str, str] = Field({}, description="Sent with each request, such as `Authorization`.")


class JobSettings(Section):
    max_running: int = Field(8, gt=0, description="Jobs that run at once in a conversation; the rest are queued.")
    max_open: int = Field(256, gt=0, description="The most jobs, running or queued, in a conversation.")
    timeout_s: float = Field(86400, gt=0, description="The deadline of a job that sets none.")
    background_after_s: float = Field(120, gt=0, description="How long a tool call runs before it becomes a job.")
    approval_s: float = Field(600, gt=0, description="How long an approval or a question waits for its answer.")
    max_output_mb: float = Field(100, gt=0, description="How much of a job's output is kept, besides its last lines.")
    keep_days: float = Field(7, gt=0, description="How long a finished job and its output are kept.")
    named: list[NamedJob] = Field([], description="Commands that become tools of their own.")
    remote: list[RemoteJob] = Field([], description="Job services that become tools of their own.")
