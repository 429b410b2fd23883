import pytest

from channels.markup.parse import parse


@pytest.mark.parametrize(
    ("markdown", "bold"),
    [
        ("**注意：**请先备份。", ["注意："]),
        ("这是**「重点」**内容和**次要**的", ["「重点」", "次要"]),
        ("**Note:**This", ["Note:"]),
    ],
)
def test_bold_needs_no_space_beside_it(markdown, bold):
    text, marks = parse(markdown)
    assert text == markdown.replace("**", "") and [text[mark.start : mark.end] for mark in marks] == bold


@pytest.mark.parametrize(
    "text", [r"open \\server\share\_tmp now", r"C:\Users\_me\[old]", "__FILE__ and __init__", "f(**a) 和 g(**b)"]
)
def test_paths_and_code_keep_every_character(text):
    assert parse(text) == (text, [])
