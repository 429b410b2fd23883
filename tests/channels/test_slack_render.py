import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from channels.markup.parse import parse
from channels.messages import Part
from channels.slack import render
from tests.standins.slack import check, links, visible

PINGS = ["<!channel>", "<!here|here>", "<@U1001>", "<!subteam^S1>", "@everyone", "&lt;!channel&gt;", "[a](<!channel>)"]
PIECES = [
    *PINGS,
    "**",
    "*",
    "~~",
    "`",
    "\n```\n",
    "\n> ",
    "\n",
    "\n\n",
    "- ",
    "# ",
    " ",
    "é😀",
    "漢" * 900,
    "|a|b|\n|-|-|\n",
]
PIECES += ["[b](https://a.example)", "https://a.example/(c)", ")", "word " * 300]


def blocks_of(markdown):
    [part] = render.split(markdown)
    return render.message(part, [])["blocks"]


@settings(max_examples=60)
@given(st.lists(st.sampled_from(PIECES), max_size=25).map("".join))
def test_any_answer_is_shown_whole_in_valid_blocks_and_pings_nobody(markdown):
    messages = [render.message(part, []) for part in render.split(markdown)]
    for message in messages:
        check(message["text"], message["blocks"])  # which admits no element that mentions anyone
        assert "<" not in message["text"] and "@" not in message["text"].replace("@\u200b", "")
    shown = "".join(visible(message["blocks"]) for message in messages)
    assert "".join(shown.split()) == "".join(parse(markdown).text.split())


def test_formatting_becomes_styles_and_containers():
    containers = blocks_of("😀 **a *b*** `c`\n```py\nx\n```\n> q\n\nend")[0]["elements"]
    assert [c["type"].removeprefix("rich_text_") for c in containers] == ["section", "preformatted", "quote", "section"]
    assert [(e["text"], set(e.get("style", ()))) for e in containers[0]["elements"]] == [
        *[("😀 ", set()), ("a ", {"bold"}), ("b", {"bold", "italic"}), (" ", set()), ("c", {"code"})]
    ]


@pytest.mark.parametrize(
    ("markdown", "addresses"),
    [
        ("See https://a.example/b?c=1&d=%20.", ["https://a.example/b?c=1&d=%20"]),
        ("(at https://a.example/Ü_(b)), or http://127.0.0.1:80!", ["https://a.example/Ü_(b)", "http://127.0.0.1:80"]),
        ("[label](https://a.example) `https://b.example`\n```\nhttps://c.example\n```", ["https://a.example"]),
    ],
)
def test_addresses_outside_code_are_links(markdown, addresses):
    assert links(blocks_of(markdown)) == addresses


def test_dense_formatting_is_cut_to_the_size_of_its_blocks():
    for part in render.split("**a** b " * 600):
        check("", [render.rich_text(part)])
    assert not render.has_links(Part("no address"))
