// Starts the page and wires its parts together.

import { about, call } from "./api.js";
import { byId, fill, h, notice } from "./dom.js";
import { changes } from "./draft.js";
import { extensionsTab } from "./extensions.js";
import { modelsTab } from "./models.js";
import { permissionsTab } from "./permissions.js";
import { drawProblems } from "./problems.js";
import { resolved } from "./resolved.js";
import { discardEdits, edited, hasEdits, refresh, save, say } from "./saving.js";
import { subagentsTab } from "./subagents.js";
import { drawSuggestions } from "./suggestions.js";
import { startTabs } from "./tabs.js";
import { showUsage } from "./usage.js";

const TABS = { models: modelsTab, tools: subagentsTab, permissions: permissionsTab, extensions: extensionsTab };

/** The focus, the caret and the open sections stay as they are. */
function drawForms() {
  if (!resolved.layout) return;
  const { id, selectionStart, selectionEnd } = document.activeElement;
  const expanded = [...document.querySelectorAll(".more[open]")].map((section) => section.querySelector("[id]").id);
  for (const [panel, draw] of Object.entries(TABS)) fill(byId(panel), draw());
  for (const first of expanded) byId(first)?.closest(".more")?.toggleAttribute("open", true);
  drawSuggestions();
  drawProblems();
  byId(id)?.focus({ preventScroll: true });
  if (typeof selectionStart === "number") byId(id)?.setSelectionRange?.(selectionStart, selectionEnd);
}

function failure({ code, message }) {
  const retry = h("button", { onclick: load }, "Try again");
  if (code !== "CONFIG_INVALID") return notice("bad", "The settings cannot be shown", h("p", {}, message), retry);
  const advice = h("p", {}, "Fix it in ", h("code", {}, about.path), ", and this page will open.");
  return notice("bad", "The config file cannot be read", h("p", {}, message), advice, retry);
}

async function load() {
  try {
    Object.assign(about, (await call("about")).data);
    byId("path").textContent = about.path;
    await refresh();
    if (!byId("models").querySelector(".card")) drawForms();
  } catch (error) {
    if (hasEdits()) say(error.message);
    else for (const panel of Object.keys(TABS)) fill(byId(panel), failure(error));
  }
}

changes.addEventListener("edit", edited);
changes.addEventListener("rebuild", drawForms);
changes.addEventListener("refuse", ({ detail }) => say(detail));
document.addEventListener("rowbuilt", drawProblems);
byId("save").addEventListener("click", save);
byId("discard").addEventListener("click", discardEdits);
addEventListener("focus", load); // The user may be back from editing the file.
addEventListener("beforeunload", (event) => hasEdits() && event.preventDefault());
addEventListener("keydown", (event) => {
  if (event.key !== "s" || !(event.ctrlKey || event.metaKey)) return;
  event.preventDefault();
  save();
});
startTabs((panel) => panel === "usage" && showUsage());
load();
