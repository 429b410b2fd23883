import os

import pytest
from blockbuster import blockbuster_ctx
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

for name in list(os.environ):
    if name.startswith(("ANTHROPIC_", "AGENTBOT_")) or name.upper().endswith(("_BOT_TOKEN", "_PROXY")):
        del os.environ[name]


@pytest.fixture(autouse=True)
def event_loop_never_blocks():
    with blockbuster_ctx(["agentbot", "channels"]) as guard:
        yield guard
