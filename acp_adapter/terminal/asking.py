"""Questions on a terminal. Each asks again until its answer makes sense."""

import sys
from collections.abc import Callable, Sequence
from getpass import getpass
from typing import TypeVar

from acp_adapter.terminal.output import print_out
from acp_adapter.text import escape_controls

T = TypeVar("T")

_MOST_SHOWN = 20


def ask(question: str, parse: Callable[[str], T], default: str = "", *, secret: bool = False) -> T:
    """`parse` raises ValueError with the reason. An empty answer stands for `default`."""
    prompt = escape_controls(f"{question} [{default}]: " if default and not secret else f"{question}: ")
    read = getpass if secret and sys.stdin.isatty() else input
    while True:
        try:
            return parse(read(prompt).strip() or default)
        except ValueError as error:
            print_out(escape_controls(f"  That {error}."))


def confirm(question: str) -> bool:
    return ask(f"{question} [y/N]", str.lower) in ("y", "yes")


def show_menu(labels: Sequence[str], only: str = "", *, most: int = _MOST_SHOWN) -> None:
    """Print the first labels that contain `only`, each with its number in the whole list."""
    lines = [f"{number:4}  {label}" for number, label in enumerate(labels, 1) if only.lower() in label.lower()]
    for line in lines[:most]:
        print_out(escape_controls(line))
    if len(lines) > most:
        print_out(f"      ... and {len(lines) - most} more; type part of a name to search")


def pick(question: str, names: Sequence[str], default: str = "", *, unlisted: bool = False) -> str:
    """Ask for one of the names, or its number. With `unlisted`, any other name is accepted once confirmed."""
    searched = None
    while True:
        answer = ask(question, _not_empty, default)
        if answer in names or answer == default or not names:
            return answer
        if answer.isdecimal() and 1 <= int(answer) <= len(names):
            return names[int(answer) - 1]
        if answer != searched and any(answer.lower() in name.lower() for name in names):
            show_menu(names, searched := answer)  # typed again, it is meant as a name
        elif not unlisted or answer.isdecimal():
            print_out(f"  Type a name from the list, or a number from 1 to {len(names)}.")
        elif confirm(f'  "{answer}" is not in the list. Use it anyway?'):
            return answer


def _not_empty(answer: str) -> str:
    if not answer:
        raise ValueError("needs an answer")
    return answer
