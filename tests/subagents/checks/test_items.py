"""`{{item}}` in `verify` stays text."""

import random
import subprocess

import pytest

from acp_adapter.subagents.checks.items import with_item
from acp_adapter.tools.base import ToolError

PIECES = [*" \n\t'\"\\`$;&|<>(){}*?#~!=é", "a", "$(touch ran)", "`touch ran`", "; touch ran; ", "{{item}}", "EOF"]
# Each check prints the item between two bars.
AS_TEXT = [
    "printf '|%s|' {{item}}",
    "printf %s '|{{item}}|'",
    'printf %s "|{{item}}|"',
    "printf '|%s|' \"{{item}}\"",
    "true é && printf %s \\|'{{item}}'\"|\"",
    "printf %s \"$(printf '|%s|' {{item}})\"",
    "X={{item}}; printf '|%s|' \"$X\"",
    'sh -c \'printf "|%s|" "$1"\' sh {{item}}',
    "[ x{{item}} = \"x{{item}}\" ] && printf '|%s|' {{item}} # done",
]
AS_CODE = [
    "sh -c 'cat {{item}}'",
    'timeout 5 bash -lc "cat {{item}}"',
    "sh -c {{item}}",
    "eval cat {{item}}",
    "ssh host cat {{item}}",
    "uv run python -c 'open(\"{{item}}\")'",
    "awk '/{{item}}/' file",
    "sed -n /{{item}}/p file",
    "echo `cat {{item}}`",
    "echo $(( {{item}} ))",
    "cat <<EOF\n{{item}}\nEOF",
    "true # {{item}}",
    "echo $'{{item}}'",
    "echo ${X:-{{item}}}",
    "echo 'unclosed {{item}}",
]


def test_any_item_reaches_the_command_unchanged(tmp_path):
    dice = random.Random(0)
    for check in AS_TEXT:
        items = ["".join(dice.choices(PIECES, k=dice.randint(1, 6))) for _ in range(40)]
        script = "\n".join(with_item(check, item) for item in items)
        ran = subprocess.run(["bash", "-c", script], cwd=tmp_path, capture_output=True, text=True, check=True)
        assert ran.stdout == "".join(f"|{item}|" for item in items), check
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("check", AS_CODE)
def test_where_an_item_would_be_read_again_only_a_plain_one_is_taken(check):
    assert with_item(check, "src/a.py") == check.replace("{{item}}", "src/a.py")
    with pytest.raises(ToolError, match="could be read as code"):
        with_item(check, "a; touch ran")


def test_an_item_is_no_option_and_no_part_of_a_variable():
    for check in ("pytest {{item}}", "pytest '{{item}}'", "sh -c 'pytest \"{{item}}\"'", "npm test -- {{item}}"):
        with pytest.raises(ToolError, match="would be an option"):
            with_item(check, "--collect-only")
    assert with_item("python -m pytest t/{{item}} --k={{item}}", "-a b") == "python -m pytest t/'-a b' --k='-a b'"
    with pytest.raises(ToolError, match="cannot come straight after"):
        with_item("cat $DIR{{item}}", "a")
