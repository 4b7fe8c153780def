import re
from pathlib import Path

import pytest
import yaml
from click.testing import CliRunner

from proxy import __version__
from proxy.cli import main
from proxy.config.loading import load_settings
from proxy.config.reloading import Source
from proxy.config.settings import Settings
from proxy.core.errors import StartupError

EXAMPLES = Path(__file__).parent.parent / "config"
UPSTREAM = "upstream: http://127.0.0.1:1\n"


@pytest.fixture
def load(tmp_path):
    def load(text, **flags):
        path = tmp_path / "c.yaml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_settings(flags, path)

    return load


def test_flags_beat_variables_which_beat_the_file(load, monkeypatch):
    monkeypatch.setenv("THINKGATE_PORT", "2")
    monkeypatch.setenv("THINKGATE_MAX_BUDGET", "2")
    monkeypatch.setenv("THINKGATE_API_KEY", "a, b\n")
    monkeypatch.setenv("THINKGATE_SERVICE_HOST", "set by Kubernetes")
    settings = load(f"{UPSTREAM}port: 1\nmax_budget: 1\nworkers: 4", port="3")
    assert (settings.port, settings.max_budget, settings.workers) == (3, 2, 4)
    assert [key.get_secret_value() for key in settings.api_key] == ["a", "b"]


def test_an_upstream_flag_replaces_the_files_upstreams(load):
    settings = load("upstreams: [{url: 'http://a'}]", upstream="http://b")
    assert [entry.url for entry in settings.all_upstreams()] == ["http://b"]


def test_a_file_as_windows_saves_it_reads_like_a_clean_one(load):
    text = f"{UPSTREAM}closing_line: |\n  é\n  stop\n"
    assert load(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode()) == load(text)


@pytest.mark.parametrize(
    "text, said",
    [
        (f"{UPSTREAM}max_budgt: 1", "`max_budgt` is not a setting; did you mean `max_budget`"),
        (f"{UPSTREAM}port: eighty", "c.yaml: port: "),
        (f"{UPSTREAM}max_budget: yes", "max_budget: should be a number"),
        (f"{UPSTREAM}dialect: vlm", "dialect: should be auto or one of vllm"),
        (f"{UPSTREAM}store: mysql://x", "store: should be none"),
        (f"{UPSTREAM}port: 1\nport: 2", "`port` is set twice"),
        (f"{UPSTREAM}demo: true", "cannot be used together"),
        (f"{UPSTREAM}effort_budgets: low", "effort_budgets: should be `standard`, or"),
        (f"{UPSTREAM}keys: {{a: {{max_budget: 1}}}}", "keys.a: needs `key`"),
        (f"{UPSTREAM}keys: {{a: sk-1}}", "keys.a: should hold `name: value` lines"),
        (f"{UPSTREAM}keys: {{a: {{key: k}}, b: {{key: k}}}}", "keys.b is the same key as keys.a"),
        (f"{UPSTREAM}aliases: {{a: {{modle: m}}}}", "aliases.a.modle: not a setting"),
        (f"{UPSTREAM}aliases: {{a: {{model: m@think-5}}}}", "aliases.a: an alias takes no @think- suffix"),
        (f"{UPSTREAM}aliases: {{a: {{model: b}}, b: {{model: m}}}}", "aliases.a: `b` is another alias"),
        (
            "upstreams: [{url: 'http://a', models: [x]}]\naliases: {a: {model: m}}",
            "aliases.a: no upstream serves `m`",
        ),
        ("upstream: localhost:8000", "upstream: should be a URL"),
        ("upstreams: [{ulr: 'http://a'}]", "upstreams[0].ulr: not a setting"),
        ("upstreams: [{url: 'http://a', key_env: NO_SUCH_VARIABLE}]", "NO_SUCH_VARIABLE, which is not set"),
        ("a: [", "not valid YAML"),
        ("- a", "`key: value`"),
        ("", "there is no backend"),
    ],
)
def test_a_bad_file_gives_one_message_that_names_the_cause(load, text, said):
    with pytest.raises(StartupError, match=re.escape(said)) as refusal:
        load(text)
    assert "\n" not in str(refusal.value)


@pytest.mark.parametrize(
    "name, value", [("THINKGATE_API_KEYS", "k"), ("THINKGATE_PORT", "x"), ("THINKGATE_UPSTREAMS", "[")]
)
def test_a_bad_variable_is_named(load, monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(StartupError, match=name):
        load(UPSTREAM)


def test_the_reference_file_shows_every_setting_at_its_default():
    text = (EXAMPLES / "thinkgate.yaml").read_text()
    assert set(re.findall(r"^#? ?(\w+):", text, re.MULTILINE)) >= set(Settings.model_fields)
    assert load_settings({}, EXAMPLES / "thinkgate.yaml") == Settings(
        upstream=yaml.safe_load(text)["upstream"]
    )


def test_the_example_with_several_upstreams_loads(monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-test")
    upstreams = load_settings({}, EXAMPLES / "several-upstreams.yaml").all_upstreams()
    assert [entry.key and entry.key.get_secret_value() for entry in upstreams] == [None, "sk-test", None]


def test_the_command_line():
    runner = CliRunner()
    assert __version__ in runner.invoke(main, ["--version"]).output
    assert "--max-budget" in runner.invoke(main, ["serve", "--help"]).output
    refusal = runner.invoke(main, ["serve", "--demo", "--heartbeat", "0"])
    assert (refusal.exit_code, refusal.output) == (1, "Error: --heartbeat: Input should be greater than 0\n")


def test_choices_ignore_letter_case(load):
    settings = load(
        f"{UPSTREAM}dialect: LlamaCpp\nresponses: Relay\nlog_level: INFO\ncut_by: Thinkgate\nstore: None"
    )
    chosen = (settings.dialect, settings.responses, settings.log_level, settings.cut_by, settings.store)
    assert chosen == ("llamacpp", "relay", "info", "thinkgate", "none")


def test_the_team_example_loads(monkeypatch):
    monkeypatch.setenv("SEARCH_KEY", "a")
    monkeypatch.setenv("RESEARCH_KEY", "b")
    settings = load_settings({}, EXAMPLES / "team.yaml")
    assert (settings.keys["search"].secret, settings.effort_budgets["high"]) == ("a", 16384)


@pytest.mark.parametrize("blank", ["", " \r\n", "# max_budget: 16\n", "---\n", "\ufeff"])
def test_a_blank_file_starts_but_does_not_reload(tmp_path, blank):
    (path := tmp_path / "c.yaml").write_text(blank)
    source = Source({"demo": True}, path)
    running = source.load()
    with pytest.raises(StartupError, match="is blank"):
        source.reload(running)
    path.write_text("{}")
    assert source.reload(running) == (running, [])
