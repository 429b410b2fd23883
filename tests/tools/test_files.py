import io

import pytest
from PIL import Image

from tests.harness import OWNER
from tests.standins.waiting import until


@pytest.fixture
async def folder(bot):
    await bot.start()
    bot.workspace.mkdir(parents=True, exist_ok=True)
    return bot.workspace


async def test_write_read_edit_and_list(bot, folder):
    await bot.result_of("write_file", path="a/b.txt", content="one two two\n")
    assert "occurs 2 times" in await bot.result_of("edit_file", path="a/b.txt", old="two", new="2")
    assert "is not in" in await bot.result_of("edit_file", path="a/b.txt", old="six", new="6")
    await bot.result_of("edit_file", path="~/a/b.txt", old="two", new="2", all=True)
    assert await bot.result_of("read_file", path="a/b.txt") == "one 2 2\n"
    assert "a/\n" in await bot.result_of("read_file", path=".")


async def test_an_edit_keeps_line_endings_a_bom_and_foreign_bytes(bot, folder):
    (folder / "f").write_bytes(b"\xef\xbb\xbfone\r\ntwo\r\ncaf\xe9\r\n")
    assert await bot.result_of("read_file", path="f") == "one\ntwo\ncaf\ufffd\n"
    await bot.result_of("edit_file", path="f", old="one\ntwo", new="1\n1.5\n2")
    assert (folder / "f").read_bytes() == b"\xef\xbb\xbf1\r\n1.5\r\n2\r\ncaf\xe9\r\n"


async def test_a_large_file_is_read_in_pages(bot, folder):
    (folder / "f").write_text("x" * 100_000 + "\n" + "".join(f"{n}\n" for n in range(2, 9000)))
    assert (await bot.result_of("read_file", path="f")).endswith(
        "more characters on this line]\n[more: read on with line=2]"
    )
    page, _, hint = (await bot.result_of("read_file", path="f", line=2)).rpartition("\n")
    following = int(page.split()[-1]) + 1
    assert hint == f"[more: read on with line={following}]"
    assert (await bot.result_of("read_file", path="f", line=following)).split() == list(
        map(str, range(following, 9000))
    )


async def test_a_picture_is_shown_and_other_binary_files_are_not(bot, folder):
    Image.new("RGB", (8, 8)).save(folder / "plot.dat", "PNG")
    (folder / "blob").write_bytes(b"\0\1\2")
    await bot.result_of("read_file", path="plot.dat")
    assert bot.claude.requests[-1].news_blocks[0]["content"][0]["type"] == "image"
    assert "not UTF-8 text" in await bot.result_of("read_file", path="blob")


@pytest.mark.parametrize("path", ["link", "../../../config.yaml"])
async def test_no_file_tool_leaves_the_boundary(bot, folder, path):
    (folder / "link").symlink_to(bot.config)
    before = bot.config.read_text()
    for name, arguments in [
        ("read_file", {"path": path}),
        ("write_file", {"path": path, "content": "x"}),
        ("edit_file", {"path": path, "old": "UTC", "new": "x"}),
        ("send_message", {"files": [path]}),
    ]:
        await bot.result_of(name, **arguments)
        assert bot.claude.requests[-1].news_blocks[0].get("is_error"), name
    assert bot.config.read_text() == before and not bot.telegram.uploads


async def test_send_message_sends_files_as_they_were_when_it_was_called(bot, folder):
    Image.new("RGB", (8, 8)).save(picture := io.BytesIO(), "PNG")
    (folder / "plot.png").write_bytes(picture.getvalue())
    (folder / "report.csv").write_text("a,b")
    await bot.result_of("send_message", text="Here.", files=["plot.png", "report.csv"])
    (folder / "report.csv").unlink()
    await bot.idle()
    assert bot.telegram.uploads == [(OWNER, "plot.png", picture.getvalue()), (OWNER, "report.csv", b"a,b")]
    assert "sendPhoto" in bot.telegram.calls
    await until(lambda: not list(bot.data.glob("spool/*")))


async def test_only_real_secrets_are_masked_and_a_mask_is_never_written_over_one(bot):
    plain = {"AUTH_URL": "http://localhost:3000", "JIRA_PROJECT_KEY": "PLATFORM2", "SSH_KEY": "/srv/keys/id"}
    await bot.start(grants=[{"env": plain | {"API_KEY": "made-up-9c1f"}}])
    await bot.result_of("shell", command="echo $AUTH_URL $JIRA_PROJECT_KEY $SSH_KEY $API_KEY > f")
    seen = await bot.result_of("read_file", path="f")
    assert seen.split() == [*plain.values(), "[secret]"]
    assert "Use edit_file" in await bot.result_of("write_file", path="f", content=seen)
    assert "made-up-9c1f" in (bot.workspace / "f").read_text()
