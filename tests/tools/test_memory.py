import asyncio
import re
import threading
import unicodedata
from datetime import datetime
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from agentbot.dispatch.commands import link
from agentbot.store import transcript
from tests.harness import FRIEND, GROUP, OWNER, STRANGER
from tests.standins.claude import Reply, use
from tests.standins.waiting import PATIENCE_S, until

BOTH = ("telegram", "discord")


async def find(bot, words, chat=OWNER, user=None, **more):
    await bot.idle()
    return await bot.result_of("search_history", chat, user, words=words, **more)


async def on_discord(bot, text, expect):
    before = len(shown := bot.discord.shown[OWNER])
    await bot.discord.say(OWNER, text)
    return await until(lambda: next((s for s in shown[before:] if expect in s.text), None))


def discord_button(shown):
    return next(iter(shown.buttons.values()))


async def test_search_ignores_diacritics_and_finds_short_cjk_words(bot):
    await bot.start()
    said = {
        unicodedata.normalize("NFD", "Tôi đi Đà Nẵng"): ["da nang", "ĐÀ NẴNG", "toi di"],
        "明天去東京看猫iPhone": ["東京", "猫", "iphone", "去東京"],
        "서울에서 만나요": ["서울"],
        "Paid the invoices": ["invoice", 'paid" (the*'],
    }
    for text in (*said, "京都の東"):
        await bot.ask(text)
    await bot.ask("/new")
    for text, queries in said.items():
        for query in queries:
            assert re.findall(r': "(.*)"', await find(bot, query)) == [text], query
    assert "Nothing" in await find(bot, "paid nang")
    assert "letters" in await find(bot, "?!")


async def test_search_pages_and_shows_the_right_part_of_a_long_message(bot):
    await bot.start()
    for number in range(12):
        await bot.ask(f"apple {number}")
    await bot.ask("filler " * 400 + "needle")
    first = await find(bot, "apple")
    rest = await find(bot, "apple", before=int(re.search(r"before=(\d+)", first)[1]))
    assert re.findall(r"apple (\d+)", first + rest) == [str(n) for n in reversed(range(12))]
    assert "needle" in (hit := await find(bot, "needle")) and len(hit) < 1000
    assert "apple 11" in await find(bot, "", before=int(hit[1:].split()[0]))


async def test_notes_and_history_reach_no_other_person_or_group(bot):
    await bot.start()
    await bot.result_of("write_file", path="MEMORY.md", content="Allergic to walnuts")
    await bot.idle()
    await bot.ask("my pin is zebra")
    assert "walnuts" in bot.claude.requests[-1].news
    before = len(bot.claude.requests)
    for chat, user in ((FRIEND, None), (GROUP, OWNER)):
        assert "Nothing" in await find(bot, "zebra", chat, user)
        assert "zebra" not in await find(bot, "", chat, user)
    assert not any("walnuts" in request.everything + request.system for request in bot.claude.requests[before:])


async def test_a_group_that_moved_keeps_its_history(bot):
    await bot.start()
    await bot.ask("@test_bot the venue is Oslo", GROUP, OWNER)
    bot.say(None, GROUP, OWNER, migrate_to_chat_id=-100777)
    assert "Oslo" in await find(bot, "venue", -100777, OWNER)


async def test_memory_is_shown_and_cleared_only_after_a_confirmation(bot):
    await bot.start()
    await bot.result_of("write_file", path="MEMORY.md", content="Likes tea")
    await bot.idle()
    await bot.ask("a word like xylophone")
    await bot.ask("marimba", FRIEND)
    assert "Likes tea" in (await bot.ask("/memory")).text
    question = await bot.ask("/memory clear")
    assert (bot.workspace / "MEMORY.md").exists()
    bot.telegram.press(OWNER, question, question.buttons["Clear"])
    await bot.sees("Cleared")
    assert re.search("no notes.* 0 past", (await bot.ask("/memory")).text, re.DOTALL)
    assert "Nothing" in await find(bot, "xylophone")
    assert "marimba" in await find(bot, "marimba", FRIEND)
    indexed = await bot.daemon.db.read(lambda tx: tx.all("SELECT terms FROM transcript_index"))
    assert "marimba" in str(indexed) and "xylophone" not in str(indexed)


async def test_a_guest_cannot_clear_a_groups_memory(bot):
    await bot.start(chats={f"telegram:{GROUP}": {"open": True}})
    question = await bot.ask("/memory clear history", GROUP, OWNER)
    bot.telegram.press(GROUP, question, question.buttons["Clear"], STRANGER)
    assert await bot.sees("Only allowed", GROUP)


async def test_lines_are_read_and_removed_by_account(bot):
    await bot.start()
    for user in (OWNER, FRIEND):
        await bot.ask(f"@test_bot from {user}", GROUP, user)
    db = bot.daemon.db
    assert await db.write(transcript.remove, account=f"telegram:{OWNER}") == 1
    assert [line.text for line in await db.read(transcript.read, 1)] == ["Noted.", f"from {FRIEND}", "Noted."]


async def test_linked_accounts_share_everything_and_lose_nothing(bot):
    second = bot.data / "workspaces" / f"discord_{OWNER}"
    for folder, word in ((bot.workspace, "tea"), (second, "jazz")):
        folder.mkdir(parents=True)
        for name in ("MEMORY.md", "plan.txt", f"{word}.txt"):
            (folder / name).write_text(word)
    await bot.start(channels=BOTH)
    await on_discord(bot, "my cat is Miso", "Noted")
    await bot.ask("my dog is Rex")
    command = re.search(r"/link \w+", (await bot.ask("/link")).text)[0]
    question = await on_discord(bot, command.lower(), f"telegram:{OWNER}")
    assert "Nothing" in await find(bot, "miso")
    await bot.discord.press(OWNER, question, discord_button(question))
    await bot.discord.sees(OWNER, "plan.discord.txt")
    await bot.sees("now shares")
    files = {path.name: path.read_text() for path in bot.workspace.glob("*.*") if path.is_file()}
    assert files.pop("MEMORY.md") == "tea\n\njazz"
    assert files == {"plan.txt": "tea", "plan.discord.txt": "jazz", "tea.txt": "tea", "jazz.txt": "jazz"}
    assert "Miso" in await find(bot, "miso")
    await bot.idle()
    bot.claude.script(use("search_history", words="dog"), lambda request: Reply(request.news))
    await on_discord(bot, "go", "Rex")
    assert "tea\n\njazz" in bot.claude.requests[-1].everything
    await on_discord(bot, command, "wrong, used")


@pytest.mark.parametrize("workspace", ["shared", "own"])
async def test_files_do_not_move_while_another_conversation_works_with_them(bot, workspace):
    await bot.start(channels=BOTH)
    command = re.search(r"/link \w+", (await on_discord(bot, "/link", "/link")).text)[0]
    await bot.result_of("write_file", path="plan.txt", content="x")
    await bot.idle()
    await bot.ask(f"/workspace {workspace}", topic=7)
    bot.claude.script(use("start_job", command="sleep 862", idempotency_key="k"), Reply("Started."))
    bot.say("build", topic=7)
    await bot.sees("Started.")
    question = await bot.ask(command)
    bot.telegram.press(OWNER, question, question.buttons["Link"])
    await bot.sees("another chat")
    assert (bot.workspace / "plan.txt").exists()
    bot.say("/stop", topic=7)
    await bot.idle()
    bot.telegram.press(OWNER, question, question.buttons["Link"])
    await bot.sees("Linked.")


async def test_work_that_begins_while_the_files_move_leaves_nothing_behind(bot, monkeypatch):
    def slow_move(*arguments):
        moving.set()
        began.wait(PATIENCE_S)
        return move(*arguments)

    move, moving, began = link.merge_files, threading.Event(), threading.Event()
    monkeypatch.setattr(link, "merge_files", slow_move)
    await bot.start(channels=BOTH)
    question = await bot.ask(re.search(r"/link \w+", (await on_discord(bot, "/link", "/link")).text)[0])
    bot.telegram.press(OWNER, question, question.buttons["Link"])
    await until(moving.is_set)
    late = Reply(tools=[("write_file", {"path": "late.txt", "content": "x"})], wait=asyncio.Event())
    bot.claude.script(late, Reply("Kept."))
    bot.say("note this", topic=7)
    await bot.told("note this")
    began.set()
    await bot.sees("work began")
    late.wait.set()
    await bot.sees("Kept.")
    await bot.idle()
    bot.telegram.press(OWNER, question, question.buttons["Link"])
    await bot.sees("Linked.")
    assert (bot.data / "workspaces" / f"discord_{OWNER}" / "late.txt").read_text() == "x"


async def test_a_link_needs_a_private_chat_another_platform_and_a_code(bot):
    await bot.start(channels=BOTH)
    assert "private chat" in (await bot.ask("/link", GROUP, OWNER)).text
    command = re.search(r"/link \w+", (await bot.ask("/link")).text)[0]
    refusal = await bot.ask(command, FRIEND)
    assert "another platform" in refusal.text
    bot.telegram.press(FRIEND, refusal, f"link:3:telegram:{OWNER}")
    assert await bot.sees("no longer open", FRIEND)


@given(st.text())
def test_terms_hold_nothing_that_either_query_language_reads(text):
    assert all(re.fullmatch(r"([a-z0-9]|[^\0-\x7f§])+", term) for term in transcript.terms(text))


@given(st.text("東京猫すが서울ไทย", min_size=1), st.data())
def test_any_part_of_unspaced_text_finds_it(text, data):
    assert set(transcript.terms(text[data.draw(st.slices(len(text)).filter(lambda s: s.step in (None, 1)))])) <= set(
        transcript.terms(text)
    )


@pytest.mark.parametrize(
    ("said", "sought"),
    [
        ("دفعت الفاتورة أمس", "فاتورة"),
        ("وبالفاتورة والفاتورة", "الفاتورة"),
        ("فاتورة", "الفاتورة"),
        ("שילמתי את החשבון", "חשבון"),
    ],
)
async def test_a_noun_is_found_with_or_without_its_article(bot, said, sought):
    await bot.start()
    await bot.ask(said)
    assert said in await find(bot, sought)


async def test_search_takes_dates_and_shows_the_lines_around_a_hit(bot):
    await bot.start(timezone="Asia/Tokyo")
    for day in (1, 2, 3):
        await bot.ask(
            f"apple {day}", date=int(datetime(2026, 3, day, 23, 30, tzinfo=ZoneInfo("Asia/Tokyo")).timestamp())
        )
    for words in ("apple", ""):
        hit = await find(bot, words, since="2026-03-02", until="2026-03-02")
        assert re.findall(r"apple (\d)", hit) == ["2"]
    around = await find(bot, "", around=int(hit[1:].split()[0]))
    assert re.findall(r"apple \d|Noted", around) == ["apple 1", "Noted", "apple 2", "Noted", "apple 3", "Noted"]
    assert "There is no" in await find(bot, "", FRIEND, around=int(hit[1:].split()[0]))


async def test_a_command_is_found_after_new_and_its_output_opened_in_its_own_chat_only(bot):
    await bot.start()
    await bot.result_of("shell", command="echo walrus$((6*7))")
    await bot.idle()
    await bot.ask("/new")
    pointer = re.search(r'you ran: "echo walrus.*open="(.+)"', await find(bot, "walrus"))[1]
    assert "walrus42" in await find(bot, "", open=pointer)
    assert "There is no" in await find(bot, "", FRIEND, open=pointer)


async def test_clearing_the_history_leaves_no_trace_on_disk(bot):
    await bot.start()
    await bot.ask("a word like xylophone")
    await bot.result_of("start_job", command="echo xylophone", idempotency_key="k")
    await bot.idle()
    await bot.clear_history()
    assert not bot.files_with("xylophone")
    await bot.ask("hello")
    assert len(bot.claude.requests[-1].body["messages"]) == 1
