"""What users of release 0.1.0 have stored and configured, as that release itself wrote and documented it."""

import re
import tomllib

import pytest

from acp_adapter.providers.presets import PRESETS
from tests.harness import first_release
from tests.harness.configs import SECRET, load, only_these_variables
from tests.harness.stress.upgrade import upgrade

pytestmark = pytest.mark.skipif(not first_release.is_in_history(), reason="this copy lacks git's history")

# Some pages show a part of a config, which needs the rest around it.
AROUND_A_PART = {
    "default_model": "deepseek:deepseek-flash",
    "providers": {"local": {"base_url": "http://127.0.0.1:1/v1"}},
    "models": {"local": {"provider": "local", "model": "small"}},
}


async def test_its_home_opens_whole_after_a_kill_during_the_upgrade(world):
    assert await upgrade(world, seed=23, size=2) == {"kills at a statement": 1, "kills at a file or program": 1}


def test_every_config_in_its_docs_loads(tmp_path):
    first_release.unpack(tmp_path)
    pages = (tmp_path / "README.md", *tmp_path.glob("docs/*.md"))
    blocks = [block for page in pages for block in re.findall(r"```toml\n(.*?)```", page.read_text(), re.DOTALL)]
    assert len(blocks) == 17
    with only_these_variables(**{name: SECRET for preset in PRESETS.values() for name in preset.key_variables}):
        for config in map(tomllib.loads, blocks):
            assert load(config if "default_model" in config else merged(AROUND_A_PART, config)).warnings == ()


def merged(one, other):
    return one | {key: merged(one[key], value) if key in one else value for key, value in other.items()}
