import os
import re
from pathlib import Path

import pytest
import yaml
from hypothesis import given
from hypothesis import strategies as st

from agentbot.config.load import build, load
from agentbot.core.errors import OperatorError
from agentbot.core.text import redact
from agentbot.providers.clients import make_client

EXAMPLE = Path(__file__).parents[2] / "config.example.yaml"
TOKEN = "123456:made-up-telegram-token"


@pytest.fixture
def read(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(os, "environ", {"HOME": str(tmp_path / "home")})

    def read(config=None, dotenv=None, **environment):
        os.environ.update(environment)
        for name, text in (("config.yaml", config), (".env", dotenv)):
            if text is not None:
                (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return load()

    return read


def test_the_environment_alone_is_enough(read):
    settings = read(ANTHROPIC_API_KEY="made-up-key", TELEGRAM_BOT_TOKEN=TOKEN)
    assert settings.model.api_key.get_secret_value() == "made-up-key"
    assert settings.telegram.token.get_secret_value() == TOKEN
    assert settings.discord is None


def test_the_config_wins_over_the_environment_and_that_over_dotenv(read):
    dotenv = "ANTHROPIC_API_KEY=file\nTELEGRAM_BOT_TOKEN=file\nDISCORD_BOT_TOKEN=file"
    s = read(
        "model: {api_key: config}", dotenv, ANTHROPIC_API_KEY="env", TELEGRAM_BOT_TOKEN="env", DISCORD_BOT_TOKEN=""
    )
    secrets = (s.model.api_key, s.telegram.token, s.discord.token)
    assert [secret.get_secret_value() for secret in secrets] == ["config", "env", "file"]


def test_ids_may_be_numbers_or_strings(read):
    settings = read(f"telegram: {{token: '{TOKEN}', allow: [1001, '1002', '${{ID}}']}}", ID="1234567890123456789")
    assert settings.telegram.allow == ["1001", "1002", "1234567890123456789"]


def test_variables_have_defaults_and_an_escape_and_commands_keep_theirs(read):
    settings = read("""
model:
  name: ${UNSET:-other}-$${KEPT}
jobs:
  named:
    - name: a
      description: b
      command: echo ${ARG_X}
""")
    assert (settings.model.name, settings.jobs.named[0].command) == ("other-${KEPT}", "echo ${ARG_X}")


def test_scalars_stay_as_written(read):
    env = read("grants:\n  - env: {A: no, B: 007, C: '19:30', D: 1.10, E: true, F: 2026-01-01}").grants[0].env
    assert env == {"A": "no", "B": "007", "C": "19:30", "D": "1.10", "E": "true", "F": "2026-01-01"}


def test_a_relative_path_starts_at_the_config(read, tmp_path):
    (tmp_path / "etc").mkdir()
    (tmp_path / "etc/bot.yaml").write_text("data_dir: data")
    assert load(Path("etc/bot.yaml")).data_dir == tmp_path / "etc/data"


def test_a_config_called_yml_is_not_overlooked(read, tmp_path):
    (tmp_path / "config.yml").write_text("limits: {daily_usd: 1}")
    assert read().limits.daily_usd == 1


def test_a_named_file_must_exist(read):
    with pytest.raises(OperatorError, match=r"cannot read .*gone\.yaml"):
        load(Path("gone.yaml"))
    with pytest.raises(OperatorError, match=r"cannot read .*lost\.yaml"):
        read(AGENTBOT_CONFIG="lost.yaml")


@pytest.mark.parametrize(
    ("config", "words"),
    [
        ("telgram: {token: x}", "unknown key `telgram`; did you mean `telegram`?"),
        ("Model: {name: x}", "did you mean `model`?"),
        ("mcp_servers: {}", "did you mean `mcpServers`?"),
        ("model: {nme: x}", "unknown key `model.nme`; did you mean `name`?"),
        ("chats: {'telegram:-5': {opne: true}}", "did you mean `open`?"),
        ("mcpServers: {a: {url: x, aproval: true}}", "did you mean `approval`?"),
        ("telegram:\nallow: [1]", "it belongs under `telegram` or under `discord`"),
        ("zzz: 1", "see docs/config.md"),
        ("telegram:\n  allow: [${OWNER}]", 'line 2: inside [...] or {...} a variable needs quotes; write "${NAME}"'),
        ("telegram: {token: ${TOKEN}}", "a variable needs quotes"),
        ("model:\n\tname: x", "line 2: YAML allows no tab"),
        (f"telegram:\n  token: '{TOKEN}\nlog: {{}}\n", "from line 2 on"),
        ("model:\n  name:\xa0x", "Line 2 has a no-break space"),
        ("model:\n\xa0\xa0name: x", "Line 2 has a no-break space"),
        ("log: {}\nlog: {}", "line 2: `log` is given twice"),
        ("model:\n  name: ${NOPE}", "model.name needs the variable NOPE"),
        ("telegram: {allow: [1]}", "`telegram.token` is missing; add it, or set TELEGRAM_BOT_TOKEN"),
        ("telegram: {token: x, allow: 1}", "`telegram.allow` must be a list"),
        ("telegram: {token: x, allow: ['@name']}", "'@name' is not a numeric id"),
        (f"telegram: {{token: 'a {TOKEN}'}}", "holds a space"),
        ("model: claude", "`model` must hold indented"),
        ("model: {base_url: 'localhost:80'}", "must be a full address"),
        ("timezone: Mars", "not an IANA time zone"),
        ("data_dir: ~nobody-at-all/x", "unknown user"),
        ("- a", "must hold `key: value` lines"),
        ("log: {}".encode("utf-16"), "save it again as UTF-8"),
    ],
)
def test_a_fault_is_one_line_with_its_cause_and_no_token(read, config, words):
    with pytest.raises(OperatorError) as caught:
        read(config)
    assert words in (text := str(caught.value))
    assert "\n" not in text and TOKEN not in text


def test_a_folder_in_a_loop_of_links_is_refused(read, tmp_path):
    (tmp_path / "loop").symlink_to("loop")
    with pytest.raises(OperatorError, match="loop of links"):
        read("data_dir: loop/data")


@pytest.mark.parametrize(
    "line",
    ["\ufeffTELEGRAM_BOT_TOKEN={}\r\n", 'export TELEGRAM_BOT_TOKEN="{}" # mine', "\n telegram_bot_token = '{}'\n"],
)
def test_dotenv_is_read_as_people_save_it(read, line):
    assert read(dotenv=line.format(TOKEN)).telegram.token.get_secret_value() == TOKEN


def test_a_bad_dotenv_line_is_named_but_not_shown(read):
    with pytest.raises(OperatorError, match="line 4: write it as NAME=value") as caught:
        read(dotenv=f"A=1\n\n\n{TOKEN}\n")
    assert TOKEN not in str(caught.value)


def test_dotenv_passes_on_only_the_proxy_variables(read):
    read(dotenv="HTTPS_PROXY=http://127.0.0.1:9\nOTHER=1")
    assert os.environ["HTTPS_PROXY"] == "http://127.0.0.1:9" and "OTHER" not in os.environ


def test_every_secret_is_redacted_from_then_on(read):
    read(
        "database_url: postgresql://u:made-up%21pass@127.0.0.1/db\n"
        "mcpServers: {a: {url: x, headers: {Authorization: Bearer made-up-bearer}}}\n"
        "grants: [{env: {X: '${MY_KEY}', COLOUR: ultramarine}}]",
        MY_KEY="made-up-granted",
    )
    assert redact("made-up!pass made-up-bearer made-up-granted ultramarine") == "[secret] " * 3 + "ultramarine"


def test_what_a_hook_filters_for_is_no_secret_unless_it_is_in_a_header(read):
    wanted = "{commit.author.username: ann-smith, issue.key: PROJ-1234, header.X-Token: made-up-in-a-header}"
    read(f"hooks: {{ci: {{secret: made-up-hook-secret, chat: 'telegram:1', filter: {wanted}}}}}")
    assert redact("ann-smith PROJ-1234 made-up-in-a-header") == "ann-smith PROJ-1234 [secret]"


def test_the_example_works_as_it_is_and_with_everything_turned_on(read):
    text = EXAMPLE.read_text()
    assert read(text) == read("\ufeff" + text.replace("\n", "\r\n")) == read("")
    everything = re.sub(r"(?m)^( *)# (?=\s|[a-z]\w*:)", r"\1", text)
    settings = read(everything, **dict.fromkeys(re.findall(r"\$\{(\w+)", text), "made-up-value"))
    assert (settings.jobs.named[0].name, settings.discord.allow) == ("deploy", ["1001"])
    assert settings.chats["telegram:-100500"].open and settings.mcp_servers["tracker"].url


@given(st.text(st.characters(codec="utf-8")))
def test_a_variable_is_never_read_as_yaml_or_expanded_again(tmp_path_factory, value):
    (file := tmp_path_factory.getbasetemp() / "variable.yaml").write_text("grants:\n  - env:\n      A: ${VALUE}")
    assert build(file, {"VALUE": value + "${B}: ["}).grants[0].env == {"A": value + "${B}: ["}


_KEYS = st.sampled_from(["model", "telegram", "token", "allow", "grants", "env", "mcpServers", "chats", "data_dir", 1])
_TREES = st.recursive(
    st.none() | st.booleans() | st.integers() | st.text(max_size=5),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(_KEYS, inner, max_size=3),
)


@given(_TREES.map(yaml.safe_dump) | st.text("ab:-[]{}$&*!<?'\n ", max_size=15))
def test_any_file_gives_settings_or_one_line(tmp_path_factory, text):
    (file := tmp_path_factory.getbasetemp() / "any.yaml").write_text(text)
    try:
        assert build(file, {}).data_dir.is_absolute()
    except OperatorError as why:
        assert "\n" not in str(why)


@pytest.mark.parametrize(
    ("config", "environment", "is_sent"),
    [
        ("", {}, True),
        ("model: {base_url: 'https://api.anthropic.com/'}", {}, True),
        ("", {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}, True),
        ("model: {base_url: 'http://127.0.0.1:1'}", {}, False),
        ("model: {base_url: 'http://127.0.0.1:1'}", {"ANTHROPIC_BASE_URL": "http://127.0.0.1:2"}, False),
        ("model: {base_url: 'http://127.0.0.1:1', api_key: '${ANTHROPIC_API_KEY}'}", {}, True),
        ("model: {name: 'openai:x'}", {}, True),
        ("model: {name: 'openai:x'}\nproviders: {openai: {base_url: 'http://127.0.0.1:1'}}", {}, False),
        ("model: {name: 'w:x'}\nproviders: {w: {api: messages, base_url: 'http://127.0.0.1:1'}}", {}, False),
    ],
)
def test_a_key_goes_only_to_its_own_service(read, config, environment, is_sent):
    settings = read(config, ANTHROPIC_API_KEY="made-up-key", OPENAI_API_KEY="made-up-key", **environment)
    assert bool(settings.route(settings.model.name).settings.api_key) == is_sent


@pytest.mark.parametrize(
    ("name", "host"),
    [
        ("openai", "api.openai.com"),
        ("gemini", "generativelanguage.googleapis.com"),
        ("openrouter", "openrouter.ai"),
        ("deepseek", "api.deepseek.com"),
        ("ollama", "127.0.0.1"),
    ],
)
def test_a_built_in_provider_needs_only_its_key(read, name, host):
    settings = read(AGENTBOT_MODEL=f"{name}:a:b", **{f"{name.upper()}_API_KEY": "made-up-key"})
    client = make_client(settings.model, route := settings.route(settings.model.name)).api  # it sends nothing
    assert (route.model, client.base_url.host) == ("a:b", host)
    assert client.api_key == ("none" if name == "ollama" else "made-up-key")
    assert settings.searcher(settings.model.name) is None


def test_a_colon_in_an_id_keeps_its_meaning(read):
    settings = read("model: {base_url: 'http://127.0.0.1:1'}")
    assert [settings.route(name).provider for name in ("qwen3:8b", "deepseek:7b", "anthropic.claude-v1:0")] == [""] * 3


@pytest.mark.parametrize(
    ("entry", "says"),
    [("vertex: {}", "add `project`"), ("w: {api: responses}", "add `base_url`"), ("w: {}", "providers.w.api")],
)
def test_an_incomplete_provider_is_named(read, entry, says):
    with pytest.raises(OperatorError, match=says):
        read(f"providers: {{{entry}}}")
