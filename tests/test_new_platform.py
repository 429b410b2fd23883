import json
import socket

import aiohttp
from hypothesis import given
from hypothesis import strategies as st

from agentbot.agent.chat import workspace_folder
from agentbot.config.settings import Settings
from channels.messages import BUTTON_DATA_LIMIT
from tests.standins import pipe_platform
from tests.standins.claude import use
from tests.standins.waiting import until

ANN, BOB = "@Ann:example.org", "@../Böb:" + "long." * 20 + "org"


async def test_one_line_registers_a_platform_with_its_own_settings_ids_and_route(bot):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    bot.configure([], pipe={"allow": [ANN]}, http={"port": port}, chats={f"Pipe:{BOB}": {"prompt": "Be terse."}})
    bot.launch("run", program=[pipe_platform.__file__], env={"PIPE_TOKEN": "made-up"})
    await until(lambda: "listening on" in bot.log)

    async def post(person, **said):
        async with aiohttp.ClientSession() as http:
            while (await http.post(f"http://127.0.0.1:{port}/pipe", json={"from": person, **said})).status != 200:
                pass

    async def sees(person, word):
        def find():
            sent = (json.loads(line) for line in bot.log.splitlines() if line.startswith("{"))
            return next((each for each in sent if each["chat"] == f"{person}/private" and word in each["text"]), None)

        return await until(find)

    await post(BOB, text="hello")
    allow = (await sees(ANN, "would like to use"))["buttons"]["Allow"]
    assert allow.isascii() and len(allow) <= BUTTON_DATA_LIMIT
    await post(ANN, press=allow)
    await sees(BOB, "has let you in")
    bot.claude.script(use("write_file", path="mine", content="x"))
    await post(BOB, text="write")
    await sees(BOB, "Noted.")
    assert "Be terse." in bot.claude.requests[0].system and len(list(bot.data.glob("workspaces/pipe_*/mine"))) == 1
    await post(ANN, text=f"/people revoke {BOB}")
    await sees(ANN, "is denied")


IDS = st.text("aA./_:%+ \0é", min_size=1, max_size=4) | st.text("aA", min_size=101, max_size=400)


@given(IDS, IDS)
def test_each_id_has_a_folder_of_its_own(one, other):
    settings = Settings(data_dir="/data")
    first, second = (workspace_folder(settings, f"p:{id}") for id in (one, other))
    assert first.parent == settings.data_dir / "workspaces" and len(first.name) < 200
    assert (first.name.lower() == second.name.lower()) == (one == other)
