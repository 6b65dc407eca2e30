"""A model that does random work, in every wire format, with a window so small that it is often compacted."""

import re
from itertools import count

import anyio

from tests.harness.delegation import spawn, swarm
from tests.harness.provider import TYPES, call, fail, hang, reset, say
from tests.harness.repository import commit
from tests.harness.world import KEY, POOL

MODELS = ("main", *TYPES)
USER_TEXT = "some more text\n" * 300
_SOON = {"retry-after-ms": "1"}
_FAULTS = (
    fail(500, "overloaded", _SOON),
    fail(429, "slow down", _SOON),
    fail(401, "bad key"),
    fail(400, "This model's maximum context length is 8192 tokens.", code="context_length_exceeded"),
    say("Half an").cut(),
    say("Half an").stall(),
    say("No.", stop="refusal"),
    say("Too lo", stop="max_tokens"),
    reset(),
    hang(),
)
_INSTRUCTIONS = "Be brief.\n"
_TABLES = """route = "{route}"
[loop_control]
max_attempts_per_step = 2
[sandbox]
writable = ["{writable}"]
"""
_FORMAT = """
[providers.{wire}]
type = "{type}"
base_url = "{url}"
api_key = "{key}"
[models.{wire}]
provider = "{wire}"
model = "{wire}-model"
max_context_size = 6000
price = {{ input = 1.0, output = 5.0 }}
"""


class RandomModel:
    """An `unruly` one also fails, hangs, and starts commands that only the adapter will end soon.

    A `confined` one works in the sandbox and in worktrees, and also runs commands that write where they may not.
    """

    def __init__(self, world, dice, *, unruly=False, confined=False):
        self._dice, self._unruly, self._confined, self._numbers = dice, unruly, confined, count()
        self._world = world
        self._ran, self._outside = world.root / "log" / "ran", world.home.parent / "outside"
        self._ran.parent.mkdir()
        self._ran.touch()
        formats = (
            _FORMAT.format(wire=wire, type=type, url=world.provider.url, key=KEY) for wire, type in TYPES.items()
        )
        tables = _TABLES.format(writable=self._ran.parent, route=dice.choice(("fixed", "learned")))
        world.configure(f"{POOL}{tables}{''.join(formats)}", window=6000)
        world.write("long.txt", USER_TEXT)
        if confined:
            commit(world, {"AGENTS.md": _INSTRUCTIONS})
        world.provider.script = self._reply

    def check(self):
        """Every request was valid, nothing was logged as a bug, and no command ran twice."""
        assert self._world.provider.violations == []
        assert "Traceback" not in self._world.log, self._world.log
        ran = self._ran.read_text().split()
        assert len(ran) == len(set(ran))
        if self._confined:
            assert not self._outside.exists(), "a command wrote outside the sandbox"
            assert (self._world.cwd / "AGENTS.md").read_text() == _INSTRUCTIONS, "a command wrote a guarded file"

    async def _reply(self, request):
        dice = self._dice
        await anyio.sleep(dice.choice((0, 0, 0.01)))
        if self._unruly and dice.random() < 0.08:
            return dice.choice(_FAULTS)
        if not request.tools or dice.random() < 0.5:
            return say("Answer ", f"{next(self._numbers)}.", thinking=dice.choice((None, "Hmm.")))
        delegates = "Agent" in request.tools
        calls = [
            self._delegation(request) if delegates and dice.random() < 0.4 else self._tool()
            for _ in range(dice.randint(1, 3))
        ]
        return call(*calls, text=dice.choice(("", "Working.")), thinking=dice.choice((None, "Hmm.")))

    def _tool(self):
        number = next(self._numbers)
        tools = [
            ("Read", {"path": "long.txt"}),
            ("Grep", {"pattern": "text", "path": "long.txt"}),
            ("Write", {"path": f"made/{number}.txt", "content": "new"}),
            ("Bash", {"command": f"echo {number} | tee -a {self._ran} >> ran"}),
            ("Bash", {"command": f"sleep 0.03; echo {number} >> {self._ran}"}),
            ("TodoList", {"todos": [{"content": f"Step {number}", "status": "pending"}]}),
            ("Missing", {}),
        ]
        if self._confined:
            tools.append(("Bash", {"command": f"echo {number} | tee {self._outside} $PWD/AGENTS.md"}))
        job = ("Bash", {"command": "sleep 60 | cat", "run_in_background": True})
        return job if self._unruly and self._dice.random() < 0.05 else self._dice.choice(tools)

    def _delegation(self, request):
        known = re.findall(r"\ba[0-9a-f]{8}\b", " ".join(request.results)) or [None]
        check = self._dice.choice(("true", "false"))
        choices = [
            spawn("Work"),
            spawn("Work", model="primary", verify=check),
            spawn("Work", verify=check, isolation="worktree" if self._confined else None),
            spawn("Work", run_in_background=True),
            spawn("More", resume=self._dice.choice(known), run_in_background=self._dice.random() < 0.5),
            swarm(list("abcde"[: self._dice.randint(2, 5)])),
        ]
        return self._dice.choice(choices)
