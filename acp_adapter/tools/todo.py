"""The TodoList tool, which shows the agent's plan to the user."""

from typing import Literal

from acp_adapter.events import Card, PlanEntry
from acp_adapter.tools.arguments import Arguments, define
from acp_adapter.tools.base import Action, Outcome, ToolContext
from protocol_schemas.model import Field


class Todo(Arguments):
    content: str = Field(min_length=1, max_length=1000)
    status: Literal["pending", "in_progress", "completed"]


class TodoArguments(Arguments):
    todos: list[Todo] = Field(max_length=200)


async def _prepare(call_id: str, arguments: TodoArguments, context: ToolContext) -> Action:
    plan = tuple(PlanEntry(todo.content, todo.status) for todo in arguments.todos)
    progress = f"{sum(entry.status == 'completed' for entry in plan)} of {len(plan)} done"

    async def run() -> Outcome:
        return Outcome(content=f"Plan updated: {progress}.", plan=plan)

    return Action(Card(f"Plan: {progress}", "think"), run)


TODO_LIST = define(
    "TodoList",
    "Show the user your plan for work of three or more steps. Send the whole list, and again as each step is done.",
    TodoArguments,
    _prepare,
    "reads",
)
