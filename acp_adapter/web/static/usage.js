// The Usage tab.

import { call } from "./api.js";
import { chart, plot, sum } from "./chart.js";
import { badge, byId, empty, fill, h, header, notice } from "./dom.js";
import { count, money, percent, plural } from "./format.js";

const COLOURS = 7;
const PERIODS = { 7: "7 days", 30: "30 days", 90: "90 days", 365: "Year" };

const sent = (row) => row.usage.input + row.usage.cached_input + row.usage.cache_write;
const tokens = (row) => sent(row) + row.usage.output;
const cost = (row) => row.cost;
const requests = (row) => row.requests;

/** With any unpriced request among them, the sum is only a lower bound. A ~ marks one that includes an estimate. */
function costOf(rows) {
  if (rows.length && rows.every((row) => row.cost === null)) return money(null);
  const mark = rows.some((row) => row.cost === null) ? "≥ " : rows.some((row) => row.estimated) ? "~" : "";
  return mark + money(sum(rows, cost));
}

const MEASURES = {
  Cost: { of: cost, format: costOf, tick: (usd) => `$${count(usd)}` },
  Tokens: { of: tokens, format: (rows) => count(sum(rows, tokens)), tick: count },
};

const view = { days: 30, measure: null, requests: 0, drawn: "" };

export async function showUsage() {
  const request = ++view.requests;
  try {
    const { data } = await call(`usage?days=${view.days}`);
    const state = JSON.stringify([data, view.measure]);
    // Drawing the same again would lose the click with which the user came back.
    if (request !== view.requests || state === view.drawn) return;
    view.drawn = state;
    const focused = document.activeElement.id;
    const content = data.items.length || data.scores.length ? report(data) : nothingYet();
    fill(byId("usage"), h("div.stack", {}, heading(), content));
    byId(focused)?.focus({ preventScroll: true });
  } catch (error) {
    view.drawn = "";
    fill(byId("usage"), notice("bad", "Usage cannot be shown", h("p", {}, error.message)));
  }
}

// The user may be back from a session in their editor.
const refresh = () => !document.hidden && !byId("usage").hidden && showUsage();
addEventListener("focus", refresh);
document.addEventListener("visibilitychange", refresh);

const heading = () =>
  h(
    "div.toolbar",
    {},
    header("Usage", "Every session on this machine, subagents included."),
    switcher("days", "Period", PERIODS, view.days),
  );

function switcher(name, label, choices, current) {
  const button = ([value, text]) => {
    const onclick = () => showUsage((view[name] = value));
    return h("button", { id: `${name}:${value}`, "aria-pressed": String(value === String(current)), onclick }, text);
  };
  return h("div.switcher", { role: "group", "aria-label": label }, Object.entries(choices).map(button));
}

const nothingYet = () =>
  empty("No requests in this period", "Work from your editor, and what each model cost and saved shows up here.");

function report({ items, saving, scores, ...period }) {
  const weight = ([, rows]) => [sum(rows, cost), sum(rows, tokens)];
  const heaviestFirst = (left, right) => weight(right)[0] - weight(left)[0] || weight(right)[1] - weight(left)[1];
  const models = [...Map.groupBy(items, (item) => item.model)].sort(heaviestFirst);
  const series = new Map(models.map(([model], index) => [model, `series-${Math.min(index, COLOURS)}`]));
  const measure = view.measure ?? (sum(items, cost) > 0 ? "Cost" : "Tokens");
  const title = h("h2", {}, `${measure} by day and model`);
  const toolbar = h("div.toolbar", {}, title, switcher("measure", "Show", { Cost: "Cost", Tokens: "Tokens" }, measure));
  return [
    h("div.figures", {}, spent(items), saved(saving), delegated(items)),
    saving && h("p.basis", {}, saving.note),
    checkedTasks(scores),
    h("section.card", {}, toolbar, chart(items, period, series, MEASURES[measure]), spendingTable(models, series)),
  ];
}

const figure = (title, value, note) =>
  h("section.card.figure", { "aria-label": title }, h("h3", {}, title), h("strong", {}, value), h("p", {}, note));

function spent(items) {
  const unpriced = sum(
    items.filter((item) => item.cost === null),
    requests,
  );
  const estimated = sum(items, (item) => (item.estimated ? item.cost : 0));
  const notes = [
    plural(sum(items, requests), "request"),
    unpriced && `${unpriced.toLocaleString("en")} with no known price`,
    estimated && `about ${money(estimated)} for answers that were cut off`,
  ];
  return figure("Spent", costOf(items), notes.filter(Boolean).join("; "));
}

function saved(saving) {
  if (!saving) return figure("Estimated saving", "–", "Shown once subagents run and their prices are known");
  const spared = `spared the main model ${money(saving.cost_on_main)}`;
  const note = `Subagents on other models cost ${money(saving.cost)}, and ${spared}`;
  return figure(saving.saved < 0 ? "Estimated loss" : "Estimated saving", money(Math.abs(saving.saved)), note);
}

function delegated(items) {
  const share =
    sum(
      items.filter((item) => item.delegated),
      tokens,
    ) / (sum(items, tokens) || 1);
  return figure("Tokens", count(sum(items, tokens)), `${percent(share)} used by subagents`);
}

const COLUMNS = {
  Requests: (rows) => sum(rows, requests).toLocaleString("en"),
  Input: (rows) => count(sum(rows, sent)),
  Cached: (rows) => percent(sum(rows, (row) => row.usage.cached_input) / (sum(rows, sent) || 1)),
  Output: (rows) => count(sum(rows, (row) => row.usage.output)),
  Cost: costOf,
};

function spendingTable(models, series) {
  const lines = models.map(([model, rows]) => [[h(`i.swatch.${series.get(model)}`), model], rows]);
  return table("spending", COLUMNS, lines);
}

const SCORE_COLUMNS = {
  Tries: (score) => score.tries.toLocaleString("en"),
  Passed: (score) => [percent(score.pass_rate), h("small", {}, score.pass_rate_range.map(percent).join("–"))],
  "Cost per try": (score) => money(score.cost_per_try),
  "Cost per pass": (score) => (score.passes ? money(score.cost_per_pass) : "no pass"),
};

function checkedTasks(scores) {
  const about = scores.length
    ? "Higher and further left is better. Each line is the 95% range of a pass rate, and narrows with more tries."
    : "No task was checked in this period. Run acp-adapter trial in a project to measure the pool on its history.";
  const name = (score, index) => [
    h("b.marker", { "data-loses": score.loses_money, "aria-hidden": "true" }, String(index + 1)),
    score.name,
    score.loses_money && badge("loses money", "bad"),
  ];
  const lines = scores.map((score, index) => [name(score, index), score]);
  const content = scores.length > 0 && [plot(scores), table("scores", SCORE_COLUMNS, lines)];
  return h("section.card", { "aria-label": "Checked tasks" }, header("Checked tasks", about), content);
}

/** Each of `lines` is a model's name and the value that the `columns` are computed from. */
function table(kind, columns, lines) {
  const cells = (value) => Object.values(columns).map((column) => h("td", {}, column(value)));
  const line = ([name, value]) => h("tr", {}, h("th", { scope: "row" }, name), cells(value));
  const titles = ["Model", ...Object.keys(columns)].map((title) => h("th", { scope: "col" }, title));
  return h(`table.${kind}`, {}, h("thead", {}, h("tr", {}, titles)), h("tbody", {}, lines.map(line)));
}
