"""What people paste from elsewhere: other clients' MCP blocks, and their desktop's proxy."""

import json
import os

import pytest
from yarl import URL

from agentbot.config.load import build
from agentbot.core.errors import OperatorError
from agentbot.core.text import redact
from channels.net import proxy_for

SERVERS = {
    "files": {"command": "npx", "args": ["-y", "é"], "env": {"ROOT": "${env:NOTES}"}},
    "off": {"command": "x", "enabled": False, "env": {"A": "${UNSET}"}},
    "remote": {"serverUrl": "http://127.0.0.1:1/mcp"},
}


@pytest.mark.parametrize("indent", [None, 2, "\t"])
@pytest.mark.parametrize("braces", [True, False])
def test_a_json_block_works_among_other_settings(tmp_path, indent, braces):
    block = json.dumps({"mcpServers": SERVERS} if braces else SERVERS, indent=indent)
    text = "timezone: UTC\n" + ("" if braces else '"mcpServers": ') + f"{block}\nlimits: {{daily_usd: 3}}\n"
    (file := tmp_path / "config.yaml").write_text(text)
    settings = build(file, {"NOTES": "/srv"})
    files, off, remote = settings.mcp_servers.values()
    assert (files.args, files.env, off.disabled) == (["-y", "é"], {"ROOT": "/srv"}, True)
    assert (remote.url, settings.limits.daily_usd) == ("http://127.0.0.1:1/mcp", 3)
    file.write_text(f"{text}\tx")
    with pytest.raises(OperatorError, match=f"line {text.count(chr(10)) + 1}:"):
        build(file, {})


def test_a_proxy_is_put_in_a_form_that_every_client_takes_or_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("ALL_PROXY", "")
    build(tmp_path / "config.yaml", {"ALL_PROXY": "socks://127.0.0.1:1080/"})
    assert os.environ["ALL_PROXY"] == "socks5://127.0.0.1:1080/"
    with pytest.raises(OperatorError, match="write ALL_PROXY as"):
        build(tmp_path / "config.yaml", {"ALL_PROXY": "socks4://127.0.0.1:1080"})


def test_no_proxy_may_name_a_range():
    proxies = {"all": "http://127.0.0.1:1", "no": "localhost, 127.0.1.0/24"}
    assert [bool(proxy_for(URL(f"http://127.0.{n}.1"), proxies)) for n in (1, 2)] == [False, True]


def loaded(folder, text, **variables):
    (file := folder / "config.yaml").write_text(text)
    return build(file, variables)


VS_CODE = """
\t// asked for once
\t"inputs": [
\t\t{"type": "promptString", "id": "api-pass", "password": true},
\t\t{"type": "pickString", "id": "root", "options": ["a"], "default": "${workspaceFolder}${/}docs"},
\t],
\t"servers": {
\t\t"local": {"type": "stdio", "command": "npx", "args": ["${input:root}", "a, ] // b"], /* why */ "dev": {}},
\t\t"remote": {"type": "http", "url": "http://127.0.0.1:1/mcp", "headers": {"X": "${input:api-pass}"}},
\t},
"""


@pytest.mark.parametrize(
    "around",
    ["{%s}", '// .vscode/mcp.json\n{"$schema": "x", %s}', '{"mcp": {%s}}', '"mcp": {%s},', "```json\n{%s}\n```"],
)
def test_a_vs_code_block_works_beside_a_cursor_block(tmp_path, around):
    cursor = {"mcpServers": {"notes": {"command": "uvx notes --in '${userHome}/my notes'"}}}
    text = f"timezone: UTC\n{around % VS_CODE}\n{json.dumps(cursor, indent=2)}\nlimits: {{daily_usd: 3}}\n"
    notes, local, remote = loaded(tmp_path, text, INPUT_API_PASS="made-up-7d2e").mcp_servers.values()
    assert (notes.command, notes.args) == ("uvx", ["notes", "--in", os.path.expanduser("~/my notes")])
    assert (local.args, local.cwd) == ([f"{tmp_path}/docs", "a, ] // b"], tmp_path)
    assert remote.headers == {"X": "made-up-7d2e"} and redact("made-up-7d2e") == "[secret]"
    assert not any(server.problem for server in (notes, local, remote))


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"args": ["${input:path}"]}, "set INPUT_PATH"),
        ({"args": ["${config:python.path}"]}, "only VS Code knows"),
        ({"envFile": "none.env"}, "none.env: No such file"),
        ({"sandboxEnabled": True}, "outside the sandbox"),
    ],
)
def test_a_server_that_cannot_start_says_why_and_the_rest_loads(tmp_path, keys, cause):
    settings = loaded(tmp_path, json.dumps({"servers": {"a": {"command": "x"} | keys}}), PATH="/bin")
    assert cause in settings.mcp_servers["a"].problem


def test_an_env_file_is_read_and_hidden_and_the_bots_own_keys_stay_with_it(tmp_path):
    (tmp_path / ".env").write_text("ANTHROPIC_API_KEY=made-up\nZONE=UTC\nINPUT_A=b\nAGENTBOT_JOBS_TOKEN=a\nCOLOR=red")
    (tmp_path / "other.env").write_text("COLOR=blue\nSIZE=1")
    servers = {
        "a": {"command": "x", "envFile": "${workspaceFolder}/.env"},
        "b": {"command": "x", "envFile": "other.env", "env": {"SIZE": 2}},
    }
    settings = loaded(tmp_path, "timezone: ${ZONE}\n" + json.dumps({"servers": servers}), ZONE="UTC")
    assert [server.env for server in settings.mcp_servers.values()] == [
        {"COLOR": "red"},
        {"COLOR": "blue", "SIZE": "2"},
    ]
    assert tmp_path / "other.env" in settings.private_paths and settings.dotenv == tmp_path / ".env"


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("servers: [a]", "`servers` must hold"),
        ("servers: {a: 3}", "`servers.a` must hold"),
        ("inputs: a", "must be a list"),
        ("mcp: {a: {command: x}}", "must hold `servers`"),
        ("servers: {a: {command: x}}\nmcpServers: {a: {command: y}}", "given twice"),
    ],
)
def test_a_malformed_block_is_named(tmp_path, text, cause):
    with pytest.raises(OperatorError, match=cause):
        loaded(tmp_path, text)
