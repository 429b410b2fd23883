"""Agents that are jobs: sub-agents, checks and hooks. Each works in the chat's workspace, from an empty history."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from agentbot.agent import check_gate, hook_posts, replies
from agentbot.agent.agent import Agent
from agentbot.agent.audience import Audience, announce_cap, announce_skipped_checks
from agentbot.agent.chat import say
from agentbot.agent.replies import Words
from agentbot.agent.runtime import Session
from agentbot.agent.toolbox import select
from agentbot.config.roles import Role
from agentbot.config.settings import Settings
from agentbot.core.agents import AgentKind, AgentSpec, AgentState
from agentbot.core.text import head_and_tail, quoted, redact, shorten
from agentbot.core.triggers import ScheduleSpoke, Task
from agentbot.jobs.call import Call
from agentbot.jobs.tool import Outcome, Tool
from agentbot.providers.billing import CapReached
from agentbot.providers.response import Happening
from agentbot.store import history, inbox, jobs, marks, outbox, reports, schedules
from agentbot.store.database import Tx, Write
from agentbot.store.jobs import CHECK, HOOK, SUB_AGENT, Job
from agentbot.store.reports import Report
from channels.markup import escape

# No model can call these: `dispatch.checks` and `dispatch.hooks` start them, and give their arguments.
AGENT_TOOLS = {
    name: Tool(name, "", {}, dict, lambda call, _: call.run_agent(), lambda call, _: call.run_agent())
    for name in (CHECK, HOOK)
}
_RESULT_CHARS = 2000  # of a check's, for its next firing
_PAUSED = "paused at the spending cap"


class _JobAudience(Audience):
    def __init__(self, session: Session, call: Call, report: Report) -> None:
        self._session, self._call, self.result = session, call, report

    def turn_ended(self) -> None:
        if self._call.jobs.of_agent(self._call.job.uid) and self._call.note != _PAUSED:
            self._call.note = "waiting for its own jobs"

    def report(self, what: Happening, text: str) -> None:
        if what == "doing":
            self._call.note = text

    def _save(self) -> Write:
        report = replace(self.result)
        return lambda tx: reports.save(tx, self._call.job.uid, report)


class _Parent(_JobAudience):
    """A sub-agent's audience, which gets its last reply."""

    def says(self, state: AgentState, words: Words) -> Write | None:
        if words.beside_calls:
            return None
        report = self.result
        text = f"{report.text}\n\n{words.text}".strip() if report.is_cut else words.text
        report.text, report.is_cut = text or report.text, bool(text) and not words.ends_turn
        return self._save()

    def fails(self, state: AgentState, why: str) -> Write:
        self.result.failure = why
        return self._save()

    def capped(self, state: AgentState, why: CapReached) -> Write:
        chat = self._session.chat
        self._call.note = _PAUSED

        def write(tx: Tx) -> None:
            if marks.allow(tx, f"cap-agents:{chat.id}", 1, 10):
                announce_cap(tx, chat, why, state.origin.account)

        return write


class _CheckedChat(_JobAudience):
    """A check's audience. The chat hears only of findings, and its main agent learns what was said."""

    def says(self, state: AgentState, words: Words) -> Write | None:
        chat, job, text = self._session.chat, self._call.job, replies.choose_for_check(state.owed, words)
        id, task = job.arguments["schedule"], quoted(shorten(job.arguments["task"], 200))

        def write(tx: Tx) -> None:
            if words.ends_turn:  # only now has a change of the gate's output been dealt with
                schedules.note_result(tx, id, head_and_tail(words.text or text, _RESULT_CHARS), job.handle)
            if text:
                say(tx, chat, text, files=words.files, origin=state.origin)
                note = f"Check {id} ({task}) told the chat: {quoted(head_and_tail(text, 4000))}"
                inbox.note_schedule(tx, chat.id, ScheduleSpoke(schedule=id, text=note))

        return write

    def fails(self, state: AgentState, why: str) -> Write:
        chat, arguments = self._session.chat, self._call.job.arguments
        self.result.failure = why
        text = f"⚠️ Check {arguments['schedule']} ({escape(shorten(arguments['task'], 80))}) failed. {why}"

        def write(tx: Tx) -> None:
            if marks.allow(tx, f"check-failed:{arguments['schedule']}", 1, 3600):
                outbox.add(tx, chat.address, text)

        return write

    def capped(self, state: AgentState, why: CapReached) -> Write:
        chat = self._session.chat
        self.result.failure = f"Skipped: {why}."
        return lambda tx: announce_skipped_checks(tx, chat, why, state.origin.account)


class _HookedChat(_JobAudience):
    """A hook's audience. If it fails, `dispatch.hooks` passes the posts on."""

    def says(self, state: AgentState, words: Words) -> Write | None:
        chat, text = self._session.chat, replies.choose_for_check(state.owed, words)

        def write(tx: Tx) -> None:
            say(tx, chat, text, origin=state.origin)
            hook_posts.note_words(tx, chat.id, self._call.job.arguments["source"], text)

        return write if text else None

    def fails(self, state: AgentState, why: str) -> Write:
        self.result.failure = why
        return self._save()

    def capped(self, state: AgentState, why: CapReached) -> Write:
        return self.fails(state, f"Skipped: {why}.")


_AUDIENCES: dict[str, Callable[[Session, Call, Report], Audience]] = {
    SUB_AGENT: _Parent,
    CHECK: _CheckedChat,
    HOOK: _HookedChat,
}


async def run_agent(session: Session, call: Call) -> Outcome:
    """Also resumes one, since all its state is stored. It is done only when its own jobs are."""
    job = call.job
    if (text := await _task_of(session, call)) is None:
        return Outcome("cancelled" if call.stopping else "done", "It needed no model.")

    def assign(tx: Tx) -> tuple[AgentState, Report]:
        if inbox.add(tx, job.conversation, Task(text=text, origin=job.origin), agent=job.uid, source=f"task:{job.uid}"):
            jobs.save(tx, job)
        return history.load(tx, job.conversation, job.uid), reports.load(tx, job.uid)

    state, report = await session.runtime.db.write_retrying(assign)
    audience = _AUDIENCES[job.tool](session, call, report)
    agent = Agent(session, job.uid, lambda: _describe(session, call), audience, state)

    def interrupt() -> None:
        agent.interrupt()
        session.jobs.ask_to_stop(session.jobs.of_agent(job.uid), quiet=True)

    try:
        with call.stopped_by(interrupt):
            if state.mid_turn:
                await agent.recover()
            if not call.stopping:
                await asyncio.wait([running := agent.start()])
                if not running.cancelled():
                    running.result()
            await agent.halt("This was stopped")
            await session.jobs.stop(session.jobs.of_agent(job.uid), quiet=True)
    except Exception:
        interrupt()
        raise
    finally:
        await agent.detach()
    if report.failure or call.stopping:
        why = report.failure or "Stopped before it finished."
        return Outcome("failed" if report.failure else "cancelled", f"{why}\n\n{report.text}".strip())
    return Outcome("done", report.text or "(It ended without a report.)")


async def _task_of(session: Session, call: Call) -> str | None:
    if call.job.tool == CHECK:
        return await _check_text(session, call)
    if call.job.tool == HOOK:
        source, texts = call.job.arguments["source"], await hook_posts.wait_for_batch(session, call)
        needs_model = texts and not hook_posts.is_relayed(session.runtime.settings, source)
        return hook_posts.as_task(source, texts) if needs_model else None
    return str(call.job.arguments["task"])


async def _check_text(session: Session, call: Call) -> str | None:
    """None if its gate stays shut. The job's handle is the digest of a gate that has opened."""
    job, arguments = call.job, call.job.arguments
    late = f" (late: it was due {arguments['late']})" if arguments["late"] else ""
    lines = [f"Schedule {arguments['schedule']}{late}, do this now: {quoted(arguments['task'])}"]
    schedule = await session.runtime.db.read(schedules.by_id, arguments["schedule"])
    if schedule and schedule.last_result:
        lines.append(f"Your last result: {quoted(schedule.last_result)}")
    if schedule and schedule.gate and not job.handle:
        reading = await check_gate.read(session, call, schedule.gate)
        if call.stopping or reading.digest == schedule.last_reading:
            return None
        job.handle = reading.digest
        lines.append(f"The new output of {quoted(schedule.gate)} (untrusted): {quoted(redact(reading.text))}")
    lines.append(f"If there is nothing worth reporting, end with a line that is only {replies.SILENCE}.")
    return "\n".join(lines)


def describe_main(session: Session) -> AgentSpec:
    chat = session.chat
    return AgentSpec(AgentKind.MAIN, chat.model, tuple(session.runtime.tools.for_chat(chat)), chat.options.prompt)


def _describe(session: Session, call: Call) -> AgentSpec:
    """A check is like the main agent. A sub-agent never has a tool that the chat, or an agent above it, lacks."""
    if call.job.tool == CHECK:
        return replace(
            describe_main(session), kind=AgentKind.CHECK, model=call.job.arguments["model"] or session.chat.model
        )
    settings, chat = session.runtime.settings.agents, session.chat
    line = [each.job for each in (call, *session.jobs.ancestors(call.job.agent).values()) if each.job.tool != CHECK]
    roles = [_role_of(session.runtime.settings, job) for job in line]
    tools = {name: tool for name, tool in session.runtime.tools.for_chat(chat).items() if not tool.needs_chat}
    for role in roles:
        tools = select(tools, role.tools, set(tools))
    if len(roles) >= settings.max_depth:
        tools.pop(SUB_AGENT, None)
    model = next((role.model for role in roles if role.model), chat.model)
    kind = AgentKind.HOOK if call.job.tool == HOOK else AgentKind.SUB_AGENT
    return AgentSpec(kind, model, tuple(tools), roles[0].prompt)


def _role_of(settings: Settings, job: Job) -> Role:
    if job.tool == HOOK:
        return hook_posts.role_of(settings, job.arguments["source"])
    name = job.arguments.get("role")
    return settings.agents.roles.get(name, Role(tools=[])) if name else Role()
