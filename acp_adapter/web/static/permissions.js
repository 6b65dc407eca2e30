// The Permissions tab: the mode, the rules, the sandbox, and the tools that are off.

import { about } from "./api.js";
import { card, grid, h } from "./dom.js";
import { at } from "./draft.js";
import { checkbox, selectField, textField, visiblePart } from "./fields.js";
import { listField, rowList } from "./lists.js";
import { live, resolved } from "./resolved.js";

export const permissionsTab = () => h("div.stack", {}, modeCard(), rulesCard(), sandboxCard(), toolsCard());

const modeCard = () =>
  card(
    "Mode",
    "What a new session may do without asking. The editor can switch it at any time.",
    grid(selectField(at("default_permission_mode"), "Starting mode", about.modes, { unset: "Automatic (default)" })),
    checkbox(at("default_plan_mode"), "Start in plan mode, whatever the mode above"),
  );

const rulesCard = () =>
  card(
    "Rules",
    "Exceptions to the mode. A rule that denies holds in every mode.",
    rowList(at("permission", "rules"), {
      noun: "rule",
      initial: { decision: "ask" },
      form: (place) =>
        grid(
          selectField(place.at("decision"), "Decision", ["allow", "ask", "deny"]),
          textField(place.at("pattern"), "Pattern", { placeholder: "Bash(git push*)" }),
        ),
    }),
    live(otherRules),
  );

function otherRules() {
  const line = ({ decision, pattern }) => h("p.hint", {}, `${decision} `, h("code", {}, visiblePart(pattern)));
  const rules = resolved.other_rules;
  return rules.length > 0 && [h("h4", {}, "Also in force, from other settings"), h("div", {}, rules.map(line))];
}

const sandboxCard = () =>
  card(
    "Sandbox",
    "What commands can reach in sandboxed mode, beyond the project.",
    listField(at("sandbox", "writable"), "Writable folders", { placeholder: "~/.cache/pip", separator: null }),
    checkbox(at("sandbox", "network"), "Let commands use the network"),
  );

const toolsCard = () =>
  card(
    "Available tools",
    "Names or globs. They hold for the main agent and for every subagent.",
    grid(
      listField(at("tools", "disabled"), "Turn these off", { placeholder: "FetchURL" }),
      listField(at("tools", "enabled"), "Keep only these", { placeholder: "All are on" }),
    ),
  );
