"""The keys and types of config.toml. `settings.validate` checks that the names in it resolve."""

import re
from collections.abc import Iterable
from fnmatch import fnmatchcase
from typing import Annotated, Any, Literal, Self, get_args, get_origin
from urllib.parse import urlsplit

from pydantic_core import CoreConfig

from protocol_schemas.model import AfterValidator, BeforeValidator, Field, Model

Mode = Literal["default", "accept-edits", "sandboxed", "plan", "yolo"]
HookEvent = Literal["PreToolUse", "PostToolUse", "Stop"]


# No check quotes the value that it refuses: it may be a key.
def check_url(text: str) -> str:
    text = text.strip()
    try:
        url = urlsplit(text)
        sound = url.scheme in ("http", "https") and url.hostname and url.port != 0
    except ValueError:
        sound = False
    if text and not (sound and text.isprintable() and " " not in text):
        raise ValueError("should be a URL that starts with https:// or http://")
    return text


def check_header_value(text: str) -> str:
    text = text.strip()
    if not (text.isascii() and text.isprintable()):
        raise ValueError("holds a line break or a character outside ASCII, which cannot go in an HTTP header")
    return text


def check_key(text: str) -> str:
    if re.fullmatch(r"\$\{?[A-Z_]+\}?", text.strip()):
        raise ValueError("is not expanded; give the key itself, or name the variable in api_key_env")
    return check_header_value(text)


def _matching(pattern: str, message: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text.strip(), re.ASCII | re.DOTALL):
            raise ValueError(message)
        return text.strip()

    return AfterValidator(check)


def _check_matcher(text: str) -> str:
    try:
        re.compile("" if text == "*" else text)
    except re.error as error:
        raise ValueError(f"should be a regular expression, but has this fault: {error.msg}") from None
    return text


def _hint_as_table(value: object) -> object:
    if not isinstance(value, str | dict):
        raise ValueError("should be a hint in quotes, or a table")
    return {"description": value} if isinstance(value, str) else value


def _section(description: str) -> Any:
    return Field({}, validate_default=True, description=description)


Name = Annotated[str, Field(min_length=1)]
Count = Annotated[int, Field(ge=1, le=10**15)]
Limit = Annotated[int, Field(ge=0, le=10**15)]
Lowered = Annotated[str, AfterValidator(str.lower)]
Rate = Annotated[float, Field(ge=0)]
Cap = Annotated[float, Field(gt=0)]
Url = Annotated[str, AfterValidator(check_url)]
HeaderValue = Annotated[str, AfterValidator(check_header_value)]
Headers = dict[Annotated[str, _matching(r"[\w!#$%&'*+.^`|~-]+", "is not a valid header name")], HeaderValue]
Key = Annotated[str, AfterValidator(check_key)]
Variable = Annotated[str, _matching(r"\w*", "should be the name of a variable; the key itself goes in api_key")]
Pattern = Annotated[str, _matching(r"[^\s()]+(\(.*\))?", 'should be "Tool" or "Tool(glob)"')]


class Table(Model):
    """The base of every table in the config."""

    model_config = CoreConfig(strict=True, extra_fields_behavior="forbid", allow_inf_nan=False)


class ProviderConfig(Table):
    type: str | None = Field(None, description="openai, kimi, openai_responses, anthropic or google-genai.")
    base_url: Url = ""
    api_key: Key = Field("", repr=False)
    api_key_env: Variable = Field("", repr=False, description="The environment variable that holds the key.")
    api_key_command: str = Field("", repr=False, description="A shell command that prints the key.")
    custom_headers: Headers = Field({}, repr=False)
    max_concurrency: Count | None = Field(None, description="The most requests at once.")
    stall_timeout_ms: Limit = Field(300_000, description="A silence this long fails the attempt; 0 for none.")
    env: dict[str, str] = Field({}, repr=False, description="The key and URL under Kimi Code's variable names.")
    oauth: Any = Field(None, repr=False, description="Kimi Code's sign-in, which is not supported.")


class PriceConfig(Table):
    """USD per million tokens. The two cache rates default to `input`."""

    input: Rate
    output: Rate
    cached_input: Rate | None = None
    cache_write: Rate | None = None


class Tuning(Table):
    display_name: str | None = None
    max_context_size: Count | None = None
    max_input_size: Count | None = Field(None, description="The most tokens in a request, if less than the window.")
    max_output_size: Count | None = None
    capabilities: list[Lowered] | None = Field(None, description="thinking, always_thinking, image_in.")
    support_efforts: list[Annotated[Name, AfterValidator(str.lower)]] | None = Field(None, description="Its levels.")
    default_effort: Lowered | None = None
    price: PriceConfig | None = None


class ModelConfig(Tuning):
    provider: Name = Field(description="A [providers] id or a preset.")
    model: Name = Field(description="The provider's own name for the model.")
    fallback: list[Name] = Field([], description="Where work goes, in order, while this model is down.")
    overrides: Tuning | None = None
    protocol: Literal["openai", "openai_responses", "anthropic", "google-genai"] | None = Field(
        None, description="Replaces the provider's type for this model."
    )
    base_url: Url = Field("", description="Replaces the provider's. The provider's key never goes to another host.")
    api_key: Key = Field("", repr=False, description="Replaces the provider's for this model.")
    oauth: Any = Field(None, repr=False, description="Kimi Code's sign-in, which is not supported.")

    @property
    def pair(self) -> str:
        return f"{self.provider}:{self.model}"


class PoolEntry(Table):
    description: str = Field("", description="Tells the main agent what this model is good for.")
    effort: Lowered | None = None
    fallback: list[Name] | None = Field(None, description="Replaces the model's own fallback list.")
    escalate_to: Name | None = Field(None, description="Where a task moves when its check keeps failing.")


class SlotConfig(PoolEntry, Tuning):
    model: Name
    recommended_for: list[str] = []
    default: bool = False


HintOrEntry = Annotated[PoolEntry, BeforeValidator(_hint_as_table)]


class PoolSection(Table):
    default_model: str = Field("", description="What a subagent runs on unless the call says otherwise.")
    models: dict[str, HintOrEntry] = Field({}, description="The pool: each model, with a hint for the main agent.")
    providers: list[Name] = Field([], description="Adds every alias of these providers to the pool.")
    force: bool = Field(False, description="Pins the default and hides the choice.")
    rule: str = Field("", description="Guidance for the main agent, shown above the list.")
    follow_main: bool = Field(True, description="Offers the main model as `primary`.")


class AllowedModels(Table):
    allowed_models: list[str] = Field([], description="provider:model pairs. If there are any, subagents use no other.")


class SubagentSection(PoolSection, AllowedModels):
    route: Literal["fixed", "learned"] = Field(
        "fixed", description="With `learned`, past results pick the models for a checked task that names none."
    )
    max_parallel: Count = 32
    max_steps: Count = 100
    timeout_ms: Limit = Field(1_800_000, description="0 for none.")
    worktree_setup: str | None = Field(None, description="A command that prepares each new worktree.")


class SecondarySection(PoolSection, PoolEntry, Tuning):
    model: str = Field("", description='Makes one slot named "secondary".')


class ThinkingSection(Table):
    enabled: bool = True
    effort: Lowered | None = None


class BudgetSection(Table):
    subagent_usd: Cap | None = Field(None, description="A hard cap for one subagent.")
    session_usd: Cap | None = Field(None, description="A hard cap for one session.")
    turn_usd: Cap = Field(10.0, description="A turn pauses here and asks whether to go on.")


class LoopControl(Table):
    max_attempts_per_step: Annotated[Limit, AfterValidator(lambda attempts: attempts or 1)] = 5
    max_steps_per_turn: Annotated[Limit, AfterValidator(lambda steps: steps or None)] | None = None


class PermissionRule(Table):
    decision: Literal["allow", "ask", "deny"]
    pattern: Pattern = Field(description="Tool or Tool(glob).")

    def model_check(self) -> Self:
        """Other agents read more into a glob. Taken as plain text, such a rule would guard nothing."""
        tool, _, glob = self.pattern.partition("(")
        negated_or_grouped = r"^!|[@!+]\(|(?<!\$)\([^\s()|]+\|"
        if self.decision != "allow" and any(re.search(negated_or_grouped, part) for part in (tool, glob)):
            raise ValueError("has a pattern with ! or (a|b), which is not supported; write a rule for each case")
        return self


class PermissionSection(Table):
    rules: list[PermissionRule] = []


class SandboxSection(Table):
    writable: list[Annotated[str, _matching(r"(/|~/)[^\0]*", "should be a path that starts with / or ~/")]] = Field(
        [], description="More folders that sandboxed commands may write."
    )
    network: bool = Field(False, description="Lets sandboxed commands use the network.")


def is_tool_listed(tool: str, globs: Iterable[str]) -> bool:
    """`mcp__server` stands for all of that server's tools, as it does in a permission rule."""
    return any(fnmatchcase(tool, glob) or tool.startswith(f"{glob}__") for glob in globs)


class ToolsSection(Table):
    enabled: list[Name] = Field([], description="If it names any tools, all others are off.")
    disabled: list[Name] = Field([], description="Tools that are off. Both lists take globs, such as mcp__github__*.")

    def allows(self, tool: str) -> bool:
        return (not self.enabled or is_tool_listed(tool, self.enabled)) and not is_tool_listed(tool, self.disabled)


class McpServerConfig(Table):
    command: str | None = None
    args: list[str] = []
    cwd: str = Field("", description="Where the command runs; the session's folder by default.")
    env: dict[str, str] = Field({}, repr=False)
    url: Url | None = None
    headers: Headers = Field({}, repr=False)
    transport: Literal["http", "sse"] | None = None

    def model_check(self) -> Self:
        if bool(self.command) == bool(self.url):
            raise ValueError("needs either command or url")
        return self


class HookConfig(Table):
    event: HookEvent
    matcher: Annotated[str, AfterValidator(_check_matcher)] = Field(
        "", description="A regular expression for the tool's name. For Stop: main or subagent."
    )
    command: Name = Field(
        repr=False, description="A shell command. It reads JSON on stdin, and exits with 2 to object."
    )
    timeout: Cap = Field(30.0, description="In seconds.")


class AgentConfig(Table):
    command: list[str] = Field(min_length=1, description="The program and its arguments.")
    env: dict[str, str] = Field({}, repr=False)
    model: str | None = None


class ConfigFile(Table):
    """acp-adapter's config.toml."""

    default_model: str = Field("", description="The main model: an alias, or provider:model.")
    default_permission_mode: Mode = "default"
    default_plan_mode: bool = False
    providers: dict[str, ProviderConfig] = {}
    models: dict[str, ModelConfig] = Field({}, description="Models, by alias.")
    thinking: ThinkingSection = _section("The starting thinking level.")
    subagent: SubagentSection = _section("The pool, and the limits on subagents.")
    subagents: AllowedModels = _section("Another place for allowed_models.")
    subagent_models: dict[str, SlotConfig] = Field({}, description="Named slots in the pool.")
    secondary_model: SecondarySection = _section("The pool, if [subagent] and [subagent_models] define none.")
    agents: dict[str, AgentConfig] = Field({}, description="Other ACP agents, which the pool can name.")
    budget: BudgetSection = _section("Limits on spending, in USD.")
    loop_control: LoopControl = _section("Limits on retries and steps.")
    permission: PermissionSection = _section("Rules that adjust the mode.")
    sandbox: SandboxSection = _section("Widens what commands can do in sandboxed mode.")
    tools: ToolsSection = _section("Turns tools off, for every agent.")
    mcp_servers: dict[str, McpServerConfig] = {}
    hooks: list[HookConfig] = Field([], description="Commands that run around tool calls, and when an agent stops.")


def type_in(kind: Any, key: str | int) -> Any:
    """The type of one value in a table or a list of this `kind`, less its constraints and `| None`."""
    inner = get_args(kind)[-1] if get_origin(kind) in (dict, list) else kind.model_fields[key].annotation
    while get_origin(inner) not in (None, dict, list, Literal):
        inner = get_args(inner)[0]
    return inner
