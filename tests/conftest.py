import os

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.harness")

from tests.harness.world import open_world  # noqa: E402

settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=[HealthCheck.too_slow]
)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_xdist_auto_num_workers():
    """One more worker than there are cores keeps them busy while a test waits."""
    return (yield) + 1


@pytest.fixture(scope="session", autouse=True)
def scrubbed_environment(tmp_path_factory):
    """Tests that run our code in this process must not see the developer's keys, proxies or home either."""
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name not in ("PATH", "LANG", "TMPDIR", "CI") and not name.startswith("PYTEST_"):
                patch.delenv(name)
        patch.setenv("HOME", str(tmp_path_factory.mktemp("home")))
        yield


@pytest.fixture(scope="session")
def anyio_backend():
    return "asyncio"


@pytest.fixture
async def world():
    async with open_world() as world:
        yield world
        assert world.provider.violations == []
        assert "Traceback" not in world.log, world.log
