"""Converts events and options to ACP's messages, for live turns and replays alike.

A field with no value is left out, because a null is not nil in Neovim's Lua.
"""

from collections.abc import Iterable, Sequence

from acp_adapter import events
from acp_adapter.jsontext import Json
from acp_adapter.messages import Image, Text
from acp_adapter.text import as_code_block
from protocol_schemas import updates as acp

_CATEGORIES = {"model": "model", "thinking": "thought_level", "mode": "mode"}


def updates(event: events.Event) -> Sequence[acp.SessionUpdate]:
    """The updates for an event. Tool calls and subagents are left to `hosts`, since they depend on the session."""
    match event:
        case events.TextDelta(text, message_id):
            return [_chunk("agent_message_chunk", Text(text), message_id)]
        case events.UsageChanged(used, window, cost):
            usage = acp.Usage(sessionUpdate="usage_update", used=used, size=window)
            if cost is not None:
                usage["cost"] = {"amount": cost, "currency": "USD"}
            return [usage]
        case events.ThoughtDelta(text, message_id):
            return [_chunk("agent_thought_chunk", Text(text), message_id)]
        case events.UserPrompt(content, message_id):
            return [_chunk("user_message_chunk", part, message_id) for part in content]
        case events.PlanChanged(entries):
            listed = [acp.PlanEntry(content=entry.content, priority="medium", status=entry.status) for entry in entries]
            return [acp.Plan(sessionUpdate="plan", entries=listed)]
        case events.Notice(text, severity):
            return [acp.Notice(sessionUpdate="notice", severity=severity, title=text)]
        case events.ModeChanged(mode):
            return [acp.CurrentMode(sessionUpdate="current_mode_update", currentModeId=mode)]
        case events.CompactionChanged(compaction_id, status, summary):
            compaction = acp.Compaction(sessionUpdate="compaction_update", compactionId=compaction_id, status=status)
            if summary:
                compaction["summary"] = [block(Text(summary))]
            return [compaction]
        case events.OptionsChanged(options):
            return [acp.ConfigOptions(sessionUpdate="config_option_update", configOptions=config_options(options))]
        case events.CommandsChanged(commands):
            available = [_command(command) for command in commands]
            return [acp.AvailableCommands(sessionUpdate="available_commands_update", availableCommands=available)]
        case events.TitleChanged(title):
            return [acp.SessionInfo(sessionUpdate="session_info_update", title=title)]
    return []


def block(part: events.Input) -> acp.ContentBlock:
    if isinstance(part, Text):
        return {"type": "text", "text": part.text}
    if isinstance(part, Image):
        return {"type": "image", "data": part.base64, "mimeType": part.media_type}
    if part.text is None:
        return {"type": "resource_link", "uri": part.uri, "name": part.name}
    return {"type": "resource", "resource": {"uri": part.uri, "text": part.text}}


def tool_content(part: Text | Image | events.Verbatim | events.Diff | events.Terminal) -> acp.ToolCallContent:
    match part:
        case events.Diff(path, old, new):
            return {"type": "diff", "path": path, "oldText": old, "newText": new}
        case events.Terminal(terminal_id):
            return {"type": "terminal", "terminalId": terminal_id}
        case events.Verbatim(text):
            return {"type": "content", "content": block(Text(as_code_block(text)))}
        case _:
            return {"type": "content", "content": block(part)}


def config_options(options: Iterable[events.Option]) -> list[acp.ConfigOption]:
    return [_config_option(option) for option in options]


def location(place: events.Location) -> acp.Location:
    return {"path": place.path} if place.line is None else {"path": place.path, "line": place.line}


def session_state(options: Sequence[events.Option]) -> Json:
    """The response to opening a session. `modes` is for clients that predate config options."""
    mode = next(option for option in options if option.id == "mode")
    available = [{"id": c.value, "name": c.label, "description": c.description} for c in mode.choices]
    modes = {"currentModeId": mode.current, "availableModes": available}
    return {"configOptions": config_options(options), "modes": modes}


def work_state(ended: events.SubagentEnded) -> acp.WorkState:
    stops = {"completed": "end_turn", "cancelled": "cancelled", "max_steps": "max_turn_requests"}
    if ended.status in stops:
        return {"state": "idle", "stopReason": stops[ended.status]}
    return {"state": "idle", "stopReason": "error", "error": {"code": -32603, "message": ended.cause or ended.status}}


def _command(command: events.Command) -> acp.AvailableCommand:
    available = acp.AvailableCommand(name=command.name, description=command.description)
    if command.hint:
        available["input"] = {"hint": command.hint}
    return available


def _chunk(kind: acp.ChunkKind, part: events.Input, message_id: str) -> acp.Chunk:
    chunk = acp.Chunk(sessionUpdate=kind, content=block(part))
    if message_id:
        chunk["messageId"] = message_id
    return chunk


def _config_option(option: events.Option) -> acp.ConfigOption:
    choices = [_choice(choice) for choice in option.choices]
    shown = acp.ConfigOption(
        type="select", id=option.id, name=option.label, currentValue=option.current, options=choices
    )
    if option.id in _CATEGORIES:
        shown["category"] = _CATEGORIES[option.id]
    return shown


def _choice(choice: events.Choice) -> acp.SelectOption:
    shown = acp.SelectOption(value=choice.value, name=choice.label)
    if choice.description:
        shown["description"] = choice.description
    return shown
