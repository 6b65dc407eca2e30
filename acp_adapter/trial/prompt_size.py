"""The most tokens that a provider can count for a prompt."""

from acp_adapter.jsontext import dumps
from acp_adapter.messages import AssistantMessage, Author, Image, Message, Prompt

_IMAGE_TOKENS = 50_000  # Images are counted by their pixels, and by a few small models at up to this many tokens.


class PromptSize:
    """Takes each byte that the provider has not yet counted for a token, as it is in a list of numbers."""

    def __init__(self) -> None:
        self._counted: dict[Author, tuple[Prompt, int]] = {}  # each model's latest

    def note_count(self, model: Author, prompt: Prompt, tokens: int) -> None:
        if tokens:
            self._counted[model] = prompt, tokens

    def at_most(self, model: Author, prompt: Prompt) -> int:
        known, tokens = self._counted.get(model, (None, 0))
        if known and _continues(prompt, known):
            return tokens + sum(map(_most_tokens, prompt.messages[len(known.messages) :]))
        return len(dumps([prompt.system, prompt.tools])) + sum(map(_most_tokens, prompt.messages))


def _continues(prompt: Prompt, known: Prompt) -> bool:
    start = prompt.messages[: len(known.messages)]
    return (prompt.system, prompt.tools, start) == (known.system, known.tools, known.messages)


def _most_tokens(message: Message) -> int:
    """The JSON around the text stands in for the tokens that frame a message."""
    if isinstance(message, AssistantMessage):  # A server may put back reasoning that it never showed.
        return max(len(dumps(message)), message.usage.output)
    images = (part for part in message.content if isinstance(part, Image))
    return len(dumps(message)) + sum(_IMAGE_TOKENS - len(image.base64) for image in images)
