"""The runner for sub-agents: the same loop in the same workspace, from an empty history."""

import asyncio
from typing import Any

from agentbot.agent.agent import Agent, Profile
from agentbot.agent.budget import Capped
from agentbot.agent.history import Also
from agentbot.agent.reply import Happening, Reply
from agentbot.config.settings import Role
from agentbot.dispatch.presenter import announce_cap
from agentbot.jobs.call import Call
from agentbot.jobs.manager import SUB_AGENT
from agentbot.store import history, inbox, marks
from agentbot.store.database import Tx
from agentbot.tools.base import Arguments, Outcome
from agentbot.tools.toolbox import select

PAUSED = "paused"  # the scope of the marks on sub-agents that wait for an owner to lift the cap


class _Parent:
    """The sub-agent's audience. Its latest report is stored with its history, so a restart loses neither."""

    def __init__(self, call: Call) -> None:
        self._call = call

    def report(self, what: Happening, text: str) -> None:
        if what == "doing":
            self._call.note = text

    def heard(self, entries: list[inbox.Entry]) -> None:
        pass

    def says(self, reply: Reply, final: bool) -> Also | None:
        def write(tx: Tx) -> None:
            text = f"{self.get(tx, 'cut')}\n\n{reply.text}".strip()  # a response that was cut goes on in the next
            self._put(tx, "report", text or self.get(tx, "report"))
            self._put(tx, "cut", "" if final else text)
            self._put(tx, PAUSED, "")

        return write if final or (reply.text and reply.stop_reason != "tool_use") else None

    def notice(self, text: str) -> None:
        pass

    def fails(self, why: str) -> Also:
        return lambda tx: self._put(tx, "failure", why)

    def capped(self, why: Capped, asked_by: str) -> Also:
        def write(tx: Tx) -> None:
            self._put(tx, PAUSED, "paused at the spending cap")
            if marks.allow(tx, f"cap-agents:{self._call.chat.id}", 1, 10):
                announce_cap(tx, self._call.chat, why, asked_by)

        return write

    def hindrances(self, tx: Tx) -> tuple[str, str]:
        return self.get(tx, "failure"), self.get(tx, PAUSED)

    def get(self, tx: Tx, name: str) -> str:
        return marks.get(tx, name, self._call.job.uid) or ""

    def _put(self, tx: Tx, name: str, text: str) -> None:
        marks.put(tx, name, self._call.job.uid, text, self._call.job.timeout_s + 86400)


async def run_sub_agent(call: Call, arguments: Arguments) -> Outcome:
    """Also resumes one, since all its state is stored. It is done only when its own jobs are."""
    host, db, uid = call.host, call.services.db, call.job.uid
    parent, profile = _Parent(call), _profile(call)
    agent = Agent(host, uid, profile, parent)

    def interrupt() -> None:
        agent.interrupt()
        host.jobs.ask_to_stop(host.jobs.of_agent(uid), quiet=True)

    def assign(tx: Tx) -> None:
        task = {
            "text": arguments["task"],
            "task": True,
            "account": history.load(tx, call.chat.id, call.job.agent).asked_by,
        }
        inbox.add(tx, call.chat.id, "event", task, agent=uid, source=f"task:{uid}")

    try:
        with call.stopped_by(interrupt):
            await db.insist(assign)
            mid_turn, (failure, paused) = await agent.recover(), await db.read(parent.hindrances)
            while not (call.stopping or failure):
                change: asyncio.Future[Any] = host.mailbox.next_change()
                await host.mailbox.refresh()
                if call.stopping:
                    break
                if mid_turn or host.mailbox.wakes(uid):
                    mid_turn, agent = False, Agent(host, uid, profile, parent)
                    await asyncio.wait([turn := agent.start()])
                    if not turn.cancelled():
                        turn.result()
                    failure, paused = await db.read(parent.hindrances)
                elif (
                    paused
                    or host.jobs.of_agent(uid)
                    or host.mailbox.stale
                    or any(e.agent == uid for e in host.mailbox.entries)
                ):
                    call.note = paused or "waiting for its own jobs"
                    await asyncio.wait([change])
                else:
                    break
            await agent.halt("This was stopped")
            await host.jobs.stop(host.jobs.of_agent(uid), quiet=True)
    except Exception:
        interrupt()
        raise
    finally:
        await agent.detach()
    report = await db.read(parent.get, "report")
    if call.stopping or failure:
        return Outcome(
            "failed" if failure else "cancelled", f"{failure or 'Stopped before it finished.'}\n\n{report}".strip()
        )
    return Outcome("done", report or "(It ended without a report.)")


def _profile(call: Call) -> Profile:
    """A sub-agent never has a tool that the chat, or an agent above it, lacks."""
    settings = call.services.settings.agents
    above = call.host.jobs.ancestors(call.job.agent).values()
    roles = [
        settings.roles.get(name, Role(tools=[])) if (name := c.job.arguments.get("role")) else Role()
        for c in (call, *above)
    ]
    tools = {name: tool for name, tool in call.services.tools.for_chat(call.chat).items() if not tool.main_only}
    for role in roles:
        tools = select(tools, role.tools, set(tools))
    if len(roles) >= settings.max_depth:
        tools.pop(SUB_AGENT, None)
    return Profile(next((role.model for role in roles if role.model), call.chat.model), tools, roles[0].prompt)
