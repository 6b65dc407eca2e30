// The Tools tab: the Subagent card, beside what the main agent will read.

import { card, empty, fill, grid, h, part } from "./dom.js";
import { at } from "./draft.js";
import { checkbox, countField, minutesField, numberField, selectField, textField } from "./fields.js";
import { listField } from "./lists.js";
import { poolEntries, poolPlace, poolSlots, secondarySlot } from "./pool.js";
import { keepUpdated, resolved } from "./resolved.js";

const preview = h("div.preview");

export const subagentsTab = () =>
  h(
    "div.split",
    {},
    card(
      "Subagent",
      "The main agent hands tasks to subagents, and picks a model for each from your pool.",
      part("Pool", "Each model, with a hint about what it is good for.", poolEntries(), poolOptions()),
      part("Slots", "A named role on top of a model, with settings of its own.", poolSlots()),
      part(
        "Allowed models for subagents",
        "If you list any, subagents may use only these and the main model.",
        allowed(),
      ),
      part("Limits", "A subagent that reaches one stops, and can be resumed.", limits(at("subagent"), at("budget"))),
      part("Worktrees", "An isolated subagent works in its own copy of the project.", worktreeSetup()),
    ),
    h(
      "aside",
      {},
      card(
        "What the main agent reads",
        "Exactly as it will see it, redrawn as you type.",
        keepUpdated(preview, () => showPreview(resolved)),
      ),
    ),
  );

function poolOptions() {
  return [
    grid(
      textField(poolPlace("default_model"), "Default", {
        suggest: "pool-names",
        placeholder: () => resolved.pool.default ?? "The main model",
      }),
      selectField(at("subagent", "route"), "Route for checked tasks", ["fixed", "learned"], {
        unset: at("subagent", "route").get() ? "Automatic" : `Automatic (${resolved.layout.route})`,
        hint: "With learned, past results pick the models.",
      }),
      textField(poolPlace("rule"), "Guidance", { placeholder: "Shown above the list", lines: true }),
      listField(poolPlace("providers"), "Every model of these providers", { suggest: "provider-names" }),
    ),
    h(
      "div.checks",
      {},
      checkbox(poolPlace("follow_main"), "Also offer the main model", { usual: true }),
      checkbox(poolPlace("force"), "Always use the default"),
    ),
    resolved.layout.own_slot && secondarySlot(poolPlace("own_slot")),
  ];
}

function allowed() {
  const options = { suggest: "model-pairs", placeholder: "provider:model", separator: /[,;]|\s(?=\S+:)/ };
  return resolved.layout.allow_lists.map((path) => listField(at(...path), "Allowed pairs", options));
}

const limits = (subagent, budget) =>
  h(
    "div.grid.narrow",
    {},
    countField(subagent.at("max_parallel"), "Running at once", { placeholder: "32" }),
    countField(subagent.at("max_steps"), "Steps each", { placeholder: "100" }),
    minutesField(subagent.at("timeout_ms"), "Minutes each", { placeholder: "30" }),
    numberField(budget.at("subagent_usd"), "USD per subagent", { placeholder: "No cap" }),
    numberField(budget.at("session_usd"), "USD per session", { placeholder: "No cap" }),
    numberField(budget.at("turn_usd"), "Ask at USD per turn", { placeholder: "10" }),
  );

const worktreeSetup = () =>
  textField(at("subagent", "worktree_setup"), "Setup command", { placeholder: "Optional, such as npm ci" });

/** While the draft has problems, the last good text stays, marked as paused. */
function showPreview({ text, summary, problems }) {
  preview.toggleAttribute("data-stale", problems.length > 0);
  if (problems.length && preview.querySelector("pre")) return;
  if (text) fill(preview, h("pre", { "aria-label": "Preview", tabindex: 0 }, text.split("\n").map(previewLine)));
  else if (summary) fill(preview, empty("No list, as there is nothing to choose", summary.replace("\n-", "")));
  else if (problems.length) fill(preview, empty("Nothing to show yet", "Fix the marked problems first."));
  else fill(preview, empty("No main model yet", resolved.next_step));
}

function previewLine(line) {
  const [, dash, name, rest] = line.match(/^(- )(\S+?)((?::? .*)?)$/) ?? [];
  return name ? h("span.choice", {}, dash, h("b", {}, name), rest, "\n") : h("span", {}, line, "\n");
}
