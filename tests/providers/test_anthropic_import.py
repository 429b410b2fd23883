"""Each case has a process of its own, since this one has long imported the whole SDK."""

import subprocess
import sys

import pytest

_OPENING = """
import sys
from agentbot.providers import anthropic_import
from agentbot.providers.anthropic_import import import_sdk

def client():
    return sdk.AsyncAnthropic(api_key="made-up", base_url="http://127.0.0.1:9", http_client=sdk.DefaultAioHttpClient())
"""


def printed(code):
    done = subprocess.run([sys.executable, "-c", _OPENING + code], env={}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout.strip()


def test_the_plain_client_loads_neither_clouds_nor_resources():
    code = """
sdk = import_sdk()
client(), sdk.AsyncStream, sdk.APIError, sdk.APIStatusError, sdk.APIConnectionError, sdk.NotFoundError
print([name for name in sys.modules if name.startswith(("anthropic.resources", "anthropic._cloud_clients"))])
"""
    assert printed(code) == "[]"


@pytest.mark.parametrize("use", ["sdk.AsyncAnthropicFoundry", "client().models", "from anthropic import Anthropic"])
def test_the_rest_comes_when_it_is_asked_for(use):
    code = f"""
sdk = import_sdk()
error = sdk.APIError
{use}
print(sdk.AsyncAnthropicVertex.__name__, sdk.APIError is error, import_sdk() is sdk, hasattr(sdk, "no_such_name"))
"""
    assert printed(code) == "AsyncAnthropicVertex True True False"


def test_an_sdk_whose_private_modules_have_moved_is_imported_whole():
    code = """
anthropic_import._NEEDED = {"_moved": ("AsyncAnthropic",)}
sdk = import_sdk()
print(type(client()).__name__)
"""
    assert printed(code) == "AsyncAnthropic"
