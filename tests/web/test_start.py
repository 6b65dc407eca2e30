"""What `acp-adapter web` prints as it starts."""

import subprocess

from tests.harness.settings_page import COMMAND, environment


def test_the_printed_path_cannot_steer_the_terminal(tmp_path):
    command = [*COMMAND, "--no-open", "--config", str(tmp_path / "a\x1b[2Jb.toml")]
    with subprocess.Popen(command, env=environment(tmp_path), stdout=subprocess.PIPE, stderr=subprocess.PIPE) as server:
        line = server.stderr.readline()
        server.kill()
    assert rb"a\x1b[2Jb.toml" in line
