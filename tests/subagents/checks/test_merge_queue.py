"""The merge queue, for any mix of subagents that clash, finish in any order, and are cancelled at any moment."""

import random
from contextlib import nullcontext

import anyio

from acp_adapter.subagents.checks.command import CheckResult
from acp_adapter.subagents.checks.merge_queue import MergeQueue


async def pause(steps):
    for _ in range(steps):
        await anyio.lowlevel.checkpoint()


class Tree:
    """The user's files, as the set of changes in them. A check fails if they hold both changes of one of its pairs."""

    def __init__(self, clashes):
        self.applied, self.kept, self.clashes, self.runs = [], set(), clashes, 0

    def passes(self, check):
        return not any(pair <= set(self.applied) for pair in self.clashes[check])


class Change:
    isolated = True
    tidying = confirming_lock = nullcontext

    def __init__(self, number, tree):
        self.number, self.tree, self.applier = number, tree, self

    async def apply(self):
        await pause(1)
        self.tree.applied.append(self.number)

    async def save(self):
        await pause(1)

    async def keep(self):
        await pause(1)
        self.tree.kept.add(self.number)

    async def take_back(self):
        if self.number in self.tree.applied and self.number not in self.tree.kept:
            assert self.tree.applied.pop() == self.number

    async def check_user_tree(self, line):
        self.tree.runs += 1
        verdict = "passed" if self.tree.passes(line) else "failed"
        await pause(3)
        return CheckResult(verdict, "")


async def subagent(queue, entry, change, steps, scope, verdicts):
    try:
        with scope:
            await pause(steps)
            verdicts[change.number] = (await queue.submit(entry, change)).verdict
    finally:
        assert change.number in change.tree.kept or change.number not in change.tree.applied
        queue.leave(entry)


async def test_every_check_that_passed_holds_in_the_end():
    for seed in range(300):
        dice, queue, verdicts = random.Random(seed), MergeQueue(), {}
        size = dice.randint(2, 9)
        tree = Tree({check: [set(dice.sample(range(size), 2)) for _ in range(dice.randint(0, 2))] for check in "xy"})
        entries = [queue.join(dice.choice(["", "", str(n)]), dice.choice(["x", "y", None]), 0) for n in range(size)]
        scopes = [anyio.CancelScope() for _ in entries]
        with anyio.fail_after(30):
            async with anyio.create_task_group() as tasks:
                for n, entry in enumerate(entries):
                    tasks.start_soon(subagent, queue, entry, Change(n, tree), dice.randrange(20), scopes[n], verdicts)
                await pause(dice.randrange(60))
                scopes[cancelled := dice.randrange(size)].cancel()
        assert set(tree.applied) == tree.kept, seed
        assert all(tree.passes(entries[n].check) for n in tree.kept if entries[n].check), seed
        for n in set(range(size)) - {cancelled}:
            assert (verdicts[n] == "passed") == (n in tree.kept), seed
            assert n in tree.kept or any(pair <= {n, *tree.kept} for each in tree.clashes.values() for pair in each), (
                seed
            )


async def test_one_culprit_among_512_costs_two_checks_for_each_halving():
    queue, tree, verdicts = MergeQueue(), Tree({"x": [{3, 300}]}), {}
    async with anyio.create_task_group() as tasks:
        for n in range(512):
            tasks.start_soon(subagent, queue, queue.join("", "x", 0), Change(n, tree), 0, anyio.CancelScope(), verdicts)
    assert [n for n, verdict in verdicts.items() if verdict != "passed"] == [300]
    assert tree.runs == 1 + 2 * 9
