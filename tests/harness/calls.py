"""Calling a fake provider through the transport alone."""

from contextlib import asynccontextmanager

from msgspec.structs import replace

from acp_adapter.messages import Prompt, Text, ToolResult, ToolSpec, UserMessage
from acp_adapter.providers.binding import Binding, Endpoint
from acp_adapter.providers.presets import PRESETS, traits
from acp_adapter.providers.transport import Transport
from tests.harness.provider import TYPES, FakeProvider

KEY = "sk-test-0123456789"
WIRES = tuple(TYPES)
THINKERS = {"chat": "deepseek:deepseek-v4-pro", "responses": "openai:gpt-5.5", "messages": "anthropic:claude-opus-4-8"}
THINKERS["gemini"] = "google:gemini-3.5-flash"
READ = ToolSpec("Read", "Read a file.", {"type": "object", "properties": {"path": {"type": "string"}}})


def user(*content):
    return UserMessage(tuple(Text(part) if isinstance(part, str) else part for part in content))


def answered(message, *content):
    """An answer, followed by a result for each of its calls."""
    return message, *(ToolResult(call.id, content or (Text("contents"),)) for call in message.calls)


class Caller:
    """Keeps what the latest attempt relayed and used."""

    def __init__(self, provider, transport):
        self.provider, self.transport = provider, transport
        self.deltas, self.usages, self.warnings = [], [], []

    def bind(self, name, type=None, **fields):
        """`name` is a wire format, or `preset:model`; either way the fake provider serves it."""
        provider, _, model = THINKERS.get(name, name).partition(":")
        found = traits(PRESETS.get(provider), type, model)
        endpoint = Endpoint(provider, found.wire, self.provider.url, KEY)
        endpoint = replace(endpoint, **{key: fields.pop(key) for key in Endpoint.__struct_fields__ if key in fields})
        defaults = {"effort": found.default_effort, "max_output": found.max_output, "sees_images": True}
        fields = defaults | {"window": 200_000, "quirks": found.quirks} | fields
        return Binding(id=name, name=name, endpoint=endpoint, model=model, **fields)

    async def ask(self, binding, *messages, reply=None, system="Be brief.", tools=(READ,), **fields):
        if reply:
            self.provider.play(reply)
        self.deltas, self.usages = [], []
        binding = self.bind(binding) if isinstance(binding, str) else binding
        return await self.transport.attempt(binding, Prompt(system, tools, messages or (user("Hi"),), **fields), self)

    @property
    def sent(self):
        return self.provider.requests[-1]

    def shown(self, kind):
        return "".join(delta.text for delta in self.deltas if isinstance(delta, kind))

    async def relay(self, deltas):
        self.deltas += deltas

    def used(self, usage, billed):
        self.usages.append(usage)

    def warn(self, text):
        self.warnings.append(text)

    def generated(self, size):
        pass


@asynccontextmanager
async def calling(**options):
    transport = Transport()
    async with FakeProvider(**options) as provider:
        try:
            yield Caller(provider, transport)
        finally:
            await transport.aclose()
