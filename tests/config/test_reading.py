"""Reading the config file, as people save it and as it changes."""

import os
import re
from pathlib import Path

import pytest

from acp_adapter.config.problems import AuthRequired, ConfigInvalid
from acp_adapter.errors import Failure
from acp_adapter.providers.presets import PRESETS
from acp_adapter.settings import source as source_module
from acp_adapter.settings.source import ConfigSource
from tests.harness.configs import SECRET, only_these_variables, settings_with, text_of


@pytest.fixture(autouse=True)
def path(tmp_path):
    with only_these_variables(ACP_ADAPTER_HOME=str(tmp_path)):
        yield tmp_path / "config.toml"


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('default_model = "x"'.encode("utf-16"), "not UTF-8"),
        (b"\n\n# caf\xe9", "not UTF-8 (at line 3)"),
        ("\ndefault_model = \u201cx\u201d", "line 2, column 17); retype that line's curly quotes"),
        ("a = " + "[" * 5000, "nested too deeply"),
        ("a" + ".'b'" * 200_000 + " = 1", "nested too deeply"),
        ("a = " + "{ b.c.d = " * 30 + "1" + "}" * 30, "nested too deeply"),
        ("a = " + "9" * 5000, "bad TOML"),
        ("#" * 2**20 + "\n", "over the limit of 1 MiB"),
    ],
    ids=range(8),
)
def test_a_file_that_cannot_be_read_names_the_cause(path, content, cause):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    with pytest.raises(ConfigInvalid, match=re.escape(cause)):
        ConfigSource().current()


def test_bom_crlf_and_a_file_at_the_limit_read_the_same(path):
    content = b"\xef\xbb\xbf" + text_of("[subagent]\nrule = '''a\nb'''\n#").replace("\n", "\r\n").encode()
    path.write_bytes(content.ljust(2**20, b"#"))
    assert ConfigSource().current().file == settings_with("[subagent]\nrule = '''a\nb'''").file


def test_only_the_default_file_may_be_missing(path):
    with pytest.raises(ConfigInvalid, match="does not exist"):
        ConfigSource(path).current()
    with pytest.raises(ConfigInvalid, match="not a regular file"):
        ConfigSource(path.parent).current()
    with pytest.raises(AuthRequired, match=r"(?s)No model is configured.*acp-adapter setup.*ANTHROPIC_API_KEY"):
        ConfigSource().current()
    path.symlink_to("moved.toml")
    with pytest.raises(ConfigInvalid, match="does not exist"):
        ConfigSource().current()


def test_with_no_config_the_first_preset_with_a_key_supplies_both_models():
    os.environ.update(ANTHROPIC_API_KEY=" ", GROQ_API_KEY="later", DEEPSEEK_API_KEY=f" {SECRET}\r\n")
    found, preset = ConfigSource().current(), PRESETS["deepseek"]
    assert found.default_model == f"deepseek:{preset.main_model}"
    assert found.pool.default == f"deepseek:{preset.cheap_model}"
    assert found.file.subagent.route == "learned"
    assert found.bind(found.default_model).endpoint.api_key == SECRET


def test_a_rewrite_that_leaves_size_and_times_alone_is_seen(path, monkeypatch):
    path.write_text("default_model = 'ollama:a'")
    frozen, source = path.stat(), ConfigSource()
    monkeypatch.setattr(Path, "stat", lambda *_, **__: frozen)  # a file system with a coarse clock
    monkeypatch.setattr(source_module.time, "time", lambda: frozen.st_ctime + 1)
    first = source.current()
    assert source.current() is first
    path.write_text("default_model = 'ollama:b'")
    assert source.current().default_model == "ollama:b"


def test_a_settled_file_is_not_read_again_until_it_changes(path, monkeypatch):
    monkeypatch.setattr(source_module, "FILE_TIME_STEP_SECONDS", 0)
    path.write_text("default_model = 'ollama:a'")
    source = ConfigSource()
    first = source.current()
    with monkeypatch.context() as patch:
        patch.delattr(source_module, "read_bytes")
        assert source.current() is first
    path.write_text("default_model = 'ollama:longer'")
    assert source.current().default_model == "ollama:longer"


def test_a_file_caught_in_the_middle_of_a_save_is_not_taken_for_no_config(path, monkeypatch):
    os.environ["OPENAI_API_KEY"] = SECRET
    path.write_text("default_model = 'ollama:a'")
    source = ConfigSource()
    source.current()
    path.write_text("")
    monkeypatch.setattr(source_module.time, "sleep", lambda _: path.write_text("default_model = 'ollama:b'"))
    assert source.current().default_model == "ollama:b"


@pytest.mark.parametrize("content", ["", "[broken", "default_model = 'nothing'"])
def test_a_bad_file_is_waited_for_and_judged_once(path, monkeypatch, content):
    path.write_text("default_model = 'ollama:a'")
    source, waits, failures = ConfigSource(path), [], []
    source.current()
    monkeypatch.setattr(source_module.time, "sleep", waits.append)
    path.write_text(content)
    for _ in range(2):
        with pytest.raises(Failure) as caught:
            source.current()
        failures.append(caught.value)
    assert failures[0] is failures[1]
    assert len(waits) == (content == "")
    path.write_text("default_model = 'ollama:a'")
    assert source.current().default_model == "ollama:a"
