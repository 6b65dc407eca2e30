"""A trial keeps to its budget whatever a provider counts or fails to report, and waits for no endless check."""

import json
import re
import socket

import pytest

from acp_adapter.messages import Usage
from tests.harness.provider import call, fail, reset, say
from tests.harness.repository import commit

pytestmark = pytest.mark.anyio

SOLVE = call(("Bash", {"command": "echo 'echo 2' > a.sh"}))


@pytest.fixture(autouse=True)
def history(world):
    commit(world, {"a.sh": "echo 1", "tests/a.sh": ""})
    commit(world, {"a.sh": "echo 2", "tests/a.sh": 'test "$(sh a.sh)" = 2'})


async def trial(world, *options):
    done = await world.run("trial", "--yes", "--json", "--verify", "sh tests/a.sh", *options)
    result = json.loads(done.stdout)
    return result["status"], {each["model"]: each["verdict"] for each in result["tries"]}, done.stderr


def dollars(prompt, output):
    return (prompt * 10 + output * 50) / 1e6


def output_limit(request):
    return request.body.get("max_tokens") or request.body["max_completion_tokens"]


async def test_a_prompt_with_a_token_for_each_byte_does_not_pass_the_budget(world):
    bill = []

    def script(request):
        digits = len(re.findall(rb"\d", request.raw))
        usage = Usage(input=digits + (len(request.raw) - digits) // 4, output=50)
        bill.append(dollars(usage.input, usage.output))
        numbers = [("Bash", {"command": f"seq {first}0000000 {first}0002500"}) for first in "123"]
        return say("Done.", usage=usage) if request.results else call(*numbers, usage=usage)

    world.provider.script = script
    status, _, _ = await trial(world, "--models", "primary", "--budget", "0.5")
    assert 0 < sum(bill) <= 0.5
    assert status == "over_budget"


@pytest.mark.parametrize("refusal", ["max_tokens is out of range", "max_tokens exceeds the maximum context length"])
async def test_a_refused_output_limit_is_not_dropped_if_the_budget_rests_on_it(world, refusal):
    world.provider.script = lambda request: fail(400, refusal)
    _, verdicts, progress = await trial(world, "--models", "primary", "--budget", "0.5")
    assert all("max_tokens" in each.body for each in world.provider.requests)
    assert (verdicts, "max_tokens" in progress) == ({"main": "inconclusive"}, True)


async def test_what_the_provider_has_counted_is_not_taken_for_a_token_a_byte(world):
    """The last prompts have more bytes than the default budget would pay for as tokens."""
    reads = [call(("Bash", {"command": f"yes word{number} | head -c 25000"})) for number in range(5)]
    world.provider.play(*reads, SOLVE, say("Done."))
    assert (await trial(world, "--models", "primary"))[:2] == ("completed", {"main": "passed"})


@pytest.mark.parametrize(
    ("wire", "reply"),
    [
        ("openai", say("So").reset()),
        ("anthropic", say("So").reset()),  # It has reported the prompt's tokens by then.
        ("openai", reset()),
        ("openai", fail(504)),
    ],
)
async def test_a_request_that_breaks_off_counts_as_if_it_had_reached_its_output_limit(world, wire, reply):
    world.configure(type=wire)
    world.provider.script = lambda request: reply
    status, _, progress = await trial(world, "--models", "primary", "--budget", "0.5")
    assert 0 < sum(dollars(len(each.raw) // 4, output_limit(each)) for each in world.provider.requests) <= 0.5
    assert status == "over_budget"
    assert "is set aside" in progress


async def test_a_model_whose_requests_break_off_goes_last_in_the_next_run(world):
    world.provider.script = lambda request: (
        reset() if request.model == "main-model" else say("Done.") if request.results else SOLVE
    )
    options = ("--models", "primary,cheap", "--budget", "0.5")
    assert (await trial(world, *options))[:2] == ("over_budget", {})
    assert (await trial(world, *options))[:2] == ("over_budget", {"cheap": "passed"})


async def test_a_refused_request_takes_nothing_from_the_budget(world):
    world.provider.play(fail(429), fail(503), SOLVE, say("Done."))
    assert (await trial(world, "--models", "primary", "--budget", "0.5"))[:2] == ("completed", {"main": "passed"})


async def test_a_request_that_found_no_server_takes_nothing_from_the_budget(world):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        config = world.config.read_text().replace(world.provider.url, f"http://127.0.0.1:{closed.getsockname()[1]}")
        world.config.write_text(config + "\n[loop_control]\nmax_attempts_per_step = 1\n")
        status, _, progress = await trial(world, "--models", "primary", "--budget", "0.5")
    assert (status, "is set aside" in progress) == ("incomplete", False)


async def test_an_endless_check_fails_also_when_the_trial_is_resumed(world):
    world.provider.play(call(("Bash", {"command": "true"}), usage=Usage(input=2_000_000)))
    assert (await trial(world, "--models", "cheap"))[:2] == ("over_budget", {"cheap": "inconclusive"})

    endless, wrong = (call(("Bash", {"command": f"echo '{line}' > a.sh"})) for line in ("sleep 600", "echo 3"))
    world.provider.play(endless, say("Done."), wrong, say("Done."))
    assert (await trial(world, "--models", "cheap"))[:2] == ("completed", {"cheap": "failed"})
    assert re.search(rb"timed out after \d+ s", world.provider.requests[-1].raw)
