"""Loads everything that a project and the user's own folders supply to a session."""

from collections import defaultdict
from collections.abc import Callable, Collection
from pathlib import Path

from acp_adapter.config.home import home
from acp_adapter.errors import Failure
from acp_adapter.pool.choose import ModelRequest, choose
from acp_adapter.project.files import ProjectFiles
from acp_adapter.project.foreign import report_mcp_servers
from acp_adapter.project.instructions import Instructions
from acp_adapter.project.lookup import list_for_model, lookup_tool
from acp_adapter.project.profiles import load_profiles
from acp_adapter.project.report import Problems
from acp_adapter.project.skills import load_skills
from acp_adapter.project.templates import Expansion, expand
from acp_adapter.providers.binding import Binding
from acp_adapter.settings.settings import Settings
from acp_adapter.tools.base import Tool

_UNMAPPED = (
    "Some profiles name a Claude model that is not in your pool, so they run on the pool's default. To map one, add a "
    'slot of that name to your config, such as [subagent_models.sonnet] with model = "your-alias"'
)


class Project:
    """The instructions, skills, commands and profiles of one working directory."""

    def __init__(self, cwd: Path, config: Path, settings: Callable[[], Settings], mcp_servers: Collection[str]) -> None:
        self.files = files = ProjectFiles(cwd, home(), config, lambda: settings().rules)
        self.instructions = Instructions(files)
        skills = load_skills(files).values()
        self.profiles = load_profiles(files)
        report_mcp_servers(files, mcp_servers)
        self.commands = {skill.name: skill for skill in skills if skill.for_user}
        listed = [skill for skill in skills if skill.for_model]
        self.skill_list = list_for_model(listed)
        shortened = self.skill_list.shortened or list_for_model(self.profiles.values()).shortened
        self._lookup = (lookup_tool([*listed, *self.profiles.values()]),) if shortened else ()

    def with_lookup(self, tools: tuple[Tool, ...]) -> tuple[Tool, ...]:
        """Adds Lookup if a list had to be shortened. It goes with Read, which opens the skills that it finds."""
        return tools + self._lookup if any(tool.spec.name == "Read" for tool in tools) else tools

    def expand(self, name: str, arguments: str) -> Expansion:
        """What the model is given for this slash command. It is empty if there is no such command."""
        if not (command := self.commands.get(name)):
            return Expansion("", ())
        expansion = expand(command, arguments, self.files.root)
        return Expansion(f'<skill path="{command.path}">\n{expansion.text}\n</skill>', expansion.shell_lines)

    def model_problems(self, settings: Settings, caller: Binding) -> Problems:
        """The profiles whose model or effort this config does not have."""
        problems = Problems()
        names: dict[tuple[str | None, str | None, str | None], list[str]] = defaultdict(list)
        for profile in self.profiles.values():
            if profile.model or profile.effort:
                names[profile.model, profile.model_among(settings.offered), profile.effort].append(profile.name)
        for (written, model, effort), same in names.items():
            if written and not model:
                problems.add(_UNMAPPED, written.lower())
            try:
                choose(settings, ModelRequest(profile_model=model, profile_effort=effort), caller)
            except Failure as failure:
                for name in same:
                    problems.add("Some profiles cannot run as they are written", f'"{name}": {failure}')
        return problems
