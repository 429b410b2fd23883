"""The sandboxes that tests run in, by names such as `bubblewrap` and `landlock-4`."""

import pytest

from agentbot.sandbox import SandboxError
from agentbot.sandbox.detect import detect


def sandbox_of(kind):
    """Skips the test if this machine cannot make it."""
    mode, _, abi = kind.partition("-")
    try:
        found = detect(mode, int(abi) if abi else None)
    except SandboxError as error:
        pytest.skip(str(error))
    if abi and found.abi < int(abi):
        pytest.skip(f"this kernel has only Landlock ABI {found.abi}")
    return found


def on(*kinds):
    def mark(test):
        test.kinds = kinds
        return test

    return mark
