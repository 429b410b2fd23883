import pytest

from agentbot.dispatch.command_sign import with_command_sign
from agentbot.store.outbox import Outgoing


@pytest.mark.parametrize(
    ("text", "shown"),
    [
        (
            "See /help.\n/stop – ends it (/jobs), `/memory clear`",
            "See !help.\n!stop – ends it (!jobs), `!memory clear`",
        ),
        ("/jobs/1 /stop.sh a/new /tmp /new\\_file https://example.com/help", None),
        ("```\nrm /status\n```\n/status", "```\nrm /status\n```\n!status"),
        ("Send `/link A`, or `!link A`", None),
    ],
)
def test_the_daemons_own_words_name_commands_as_the_platform_takes_them(text, shown):
    for platform in ("matrix", "slack"):
        assert with_command_sign(Outgoing(text, ""), platform) == (shown or text)
    assert with_command_sign(Outgoing(text, ""), "telegram") == text
    for others in (Outgoing(text, "", kind="answer"), Outgoing(text, "", question="q")):
        assert with_command_sign(others, "matrix") == text
