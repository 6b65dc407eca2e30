"""Recognises a rewrite in which a note such as "rest unchanged" stands in for a part of the file."""

import re

_THINGS = r"(?:code|file|contents?|functions?|methods?|class(?:es)?|imports?|implementation|tests?|lines|sections?)"
_SAME = r"(?:unchanged|(?:the )?same(?: as before)?|as before|as is|omitted|(?:goes |go )?here|for brevity)"
_SUBJECT = r"(?:rest|remainder|remaining|existing|previous|original|other|everything else|unchanged)"
_NOTE = rf"""(?x)
    (?:(?:keep|the|all)\ )* {_SUBJECT} (?:\ \w+){{0,6}}? (?:\ {_SAME.replace(" ", "[ ]")})+
    | (?:keep\ )? (?:the\ )? (?:rest|remainder)\ of\ (?:\w+\ ){{0,2}}{_THINGS}
    | keep\ (?:the\ |all\ )? {_SUBJECT}\ {_THINGS}
    | (?:{_THINGS}\ )? (?:unchanged|same\ as\ before|omitted\ for\ brevity)
"""
_NOTE_WITH_ELLIPSIS = rf"(?:\w+ ){{0,2}}(?:{_SUBJECT}|same|omitted)(?: \w+){{0,6}}"
_ONLY_DOTS = r"(?:#|//|/\*|<!--) ?(?:\.\.\.|…)\W*"
_MAX_NOTE_BYTES = 120


def elision_note(before: bytes, after: bytes) -> str | None:
    """The new line that stands in for what `after` has lost, if there is one."""
    old_lines, new_lines = ({line.strip() for line in data.splitlines()} for data in (before, after))
    if len(new_lines) >= len(old_lines) and len(old_lines - new_lines) * 3 < len(old_lines):
        return None
    added = (line for line in sorted(new_lines - old_lines) if len(line) <= _MAX_NOTE_BYTES)
    lost_most = len(new_lines) * 2 < len(old_lines)
    texts = (line.decode(errors="replace") for line in added)
    return next((text for text in texts if _is_note(text) or (lost_most and re.fullmatch(_ONLY_DOTS, text))), None)


def _is_note(line: str) -> bool:
    if not re.match(r"#|//|/\*|\{/\*|<!--|--|;|[(\[<]|\.\.\.\W|…|(?i:(the )?rest )", line):
        return False
    words = " ".join(re.findall(r"\w+", line.lower()))
    has_ellipsis = re.search(r"\.\.\.(?!\w+[,)\]}])|…", line)  # In `[...rest]` the dots are an operator.
    return bool(re.fullmatch(_NOTE, words) or (has_ellipsis and re.fullmatch(_NOTE_WITH_ELLIPSIS, words)))
