"""The large repository that benchmarks work in."""

import anyio

from tests.harness.repository import commit, git

FILES = 20_000


async def large_repository(world, files=FILES):
    body = "a line of some source file, about fifty bytes long\n" * 40
    commit(world, {f"package{n // 500}/module{n // 25}/file{n}.py": f"# {n}\n{body}" for n in range(files)})
    git(world, "gc", "-q")
    await anyio.sleep(1)  # git reads every file again that is no older than its index
    git(world, "update-index", "--refresh")
    world.write("package0/module0/file0.py", "an uncommitted change\n")
