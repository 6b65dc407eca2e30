"""What benchmarks measure with."""

import resource
import time

import psutil


async def milliseconds(work):
    start = time.perf_counter()
    await work
    return (time.perf_counter() - start) * 1000


def resident_mib(editor):
    return psutil.Process(editor.process.pid).memory_info().rss / 2**20


def cpu_seconds(editor):
    times = psutil.Process(editor.process.pid).cpu_times()
    return times.user + times.system


async def cpu_milliseconds(editor, work):
    """With the programs that the adapter ran to their end meanwhile."""
    process = psutil.Process(editor.process.pid)
    before = sum(process.cpu_times()[:4])
    await work
    return (sum(process.cpu_times()[:4]) - before) * 1000


async def command_cpu_milliseconds(work):
    """Of the processes that `work` launches and waits for, with their children."""
    before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    await work
    return (sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before) * 1000
