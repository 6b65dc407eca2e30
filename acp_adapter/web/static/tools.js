// The Tools tab: the Subagent card, beside what the main agent will read.

import { card, empty, fill, grid, h, part } from "./dom.js";
import { at } from "./draft.js";
import { checkbox, listField, numberField, selectField, textField } from "./fields.js";
import { memberNames, poolEntries, poolSection, poolSlots } from "./pool.js";
import { datalist } from "./suggestions.js";

const preview = h("div.preview");

export const toolsTab = () =>
  h(
    "div.split",
    {},
    card(
      "Subagent",
      "The main agent hands tasks to subagents, and picks a model for each from your pool.",
      part("Pool", "Each model, with a hint about what it is good for.", poolEntries(), choosing(poolSection())),
      part("Slots", "A named role on top of a model, with settings of its own.", poolSlots()),
      part(
        "Allowed models for subagents",
        "If you list any, subagents may use only these and the main model.",
        allowed(),
      ),
      part("Limits", "A subagent that reaches one stops, and can be resumed.", limits(at("subagent"), at("budget"))),
    ),
    h("aside", {}, card("What the main agent reads", "Exactly as it will see it, redrawn as you type.", preview)),
  );

const choosing = (section) => [
  grid(
    textField(section.at("default_model"), "Default", { suggest: "pool-names", placeholder: "Automatic" }),
    textField(section.at("rule"), "Guidance", { placeholder: "Shown above the list" }),
    selectField(at("subagent", "route"), "Checked tasks", ["learned"], {
      unset: "fixed",
      hint: "With learned, past results pick the models",
    }),
    section.name === "secondary_model" && textField(section.at("model"), "Secondary model", { suggest: "model-names" }),
  ),
  h(
    "div.checks",
    {},
    checkbox(section.at("follow_main"), "Also offer the main model", { usual: true }),
    checkbox(section.at("force"), "Always use the default"),
  ),
  datalist("pool-names", memberNames()),
];

function allowed() {
  const spellings = [at("subagent", "allowed_models"), at("subagents", "allowed_models")];
  const written = spellings.filter((place) => place.saved() !== undefined);
  return (written.length ? written : [spellings[0]]).map((place) =>
    listField(place, "Allowed pairs", { suggest: "model-pairs", placeholder: "provider:model" }),
  );
}

const limits = (subagent, budget) =>
  h(
    "div.grid.narrow",
    {},
    numberField(subagent.at("max_parallel"), "Running at once", { placeholder: "32" }),
    numberField(subagent.at("max_steps"), "Steps each", { placeholder: "100" }),
    numberField(subagent.at("timeout_ms"), "Minutes each", { placeholder: "30", unit: 60_000 }),
    numberField(budget.at("subagent_usd"), "USD per subagent", { placeholder: "No cap" }),
    numberField(budget.at("session_usd"), "USD per session", { placeholder: "No cap" }),
    numberField(budget.at("turn_usd"), "Ask at USD per turn", { placeholder: "10" }),
  );

/** While the draft has problems, the last good text stays, dimmed. */
export function showPreview({ text, summary, problems }) {
  preview.toggleAttribute("data-stale", problems.length > 0);
  if (problems.length && preview.querySelector("pre")) return;
  if (text) fill(preview, h("pre", { "aria-label": "Preview", tabindex: 0 }, text.split("\n").map(previewLine)));
  else if (summary) fill(preview, empty("No list, as there is nothing to choose", summary.replace("\n-", "")));
  else if (problems.length) fill(preview, empty("Nothing to show yet", "Fix the marked problems first."));
  else fill(preview, empty("No main model yet", "Choose one on the Models tab."));
}

function previewLine(line) {
  const [, dash, name, rest] = line.match(/^(- )(\S+?)((?::? .*)?)$/) ?? [];
  return name ? h("span.choice", {}, dash, h("b", {}, name), rest, "\n") : h("span", {}, line, "\n");
}
