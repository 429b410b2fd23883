"""What python-telegram-bot and anthropic cost with nothing round them: no storage, stop, sandbox or flood limit."""

# ruff: noqa: E402
import asyncio
import collections
import sys

# The libraries load these if they happen to be installed, which would add 15 MB that a bare bot does not need.
sys.modules |= dict.fromkeys(["click", "cryptography", "h2", "pygments", "pytz", "rich", "socksio"])

import anthropic
import telegram
from telegram.request import HTTPXRequest

URL, TOKEN, KEY, MODEL = sys.argv[1:]
SHELL = {"name": "shell", "input_schema": {"type": "object", "properties": {"command": {"type": "string"}}}}
REQUEST = {"model": MODEL, "max_tokens": 4096, "tools": [SHELL], "cache_control": {"type": "ephemeral"}}
client = anthropic.AsyncAnthropic(base_url=URL, api_key=KEY)
chats = collections.defaultdict(list)


async def respond(messages, content):
    messages.append({"role": "user", "content": content})
    async with client.messages.stream(messages=messages, **REQUEST) as stream:
        blocks = [block.to_dict() for block in (await stream.get_final_message()).content]
    messages.append({"role": "assistant", "content": blocks})
    return blocks


async def result_of(call):
    shell = await asyncio.create_subprocess_shell(call["input"]["command"], stdout=asyncio.subprocess.PIPE)
    return {"type": "tool_result", "tool_use_id": call["id"], "content": (await shell.communicate())[0].decode()}


async def answer(message):
    blocks = await respond(chats[message.chat_id], message.text)
    while calls := [block for block in blocks if block["type"] == "tool_use"]:
        blocks = await respond(chats[message.chat_id], [await result_of(call) for call in calls])
    await message.reply_text(blocks[0]["text"])


async def serve():
    bot = telegram.Bot(TOKEN, f"{URL}/bot", request=HTTPXRequest(connection_pool_size=16, pool_timeout=60))
    updates = ()
    async with bot, asyncio.TaskGroup() as answers:
        while True:
            updates = await bot.get_updates(updates[-1].update_id + 1 if updates else None, timeout=30)
            for update in updates:
                answers.create_task(answer(update.message))


asyncio.run(serve())
