// The Usage tab's two charts: a stacked bar for each day, and a plot of pass rate against cost.

import { h } from "./dom.js";
import { money, percent, shortDate } from "./format.js";

const DAY_MS = 86_400_000;
const GRID_LINES = 4;
const MARKER_PX = 20;

export const sum = (items, amount) => items.reduce((total, item) => total + (amount(item) ?? 0), 0);

/** `series` maps each model to its colour's class, bottom first. `measure` has `of`, `format` and `tick`. */
export function chart(items, { today, days }, series, measure) {
  const byDay = Map.groupBy(items, (item) => item.day);
  const dates = Array.from({ length: days }, (_, index) => daysBefore(today, days - 1 - index));
  const step = roundUp(Math.max(0, ...[...byDay.values()].map((rows) => sum(rows, measure.of))) / GRID_LINES || 1);
  const ticks = Array.from({ length: GRID_LINES + 1 }, (_, index) => step * (GRID_LINES - index));
  const bars = dates.map((day) => bar(day, byDay.get(day) ?? [], series, measure, ticks[0]));
  return h(
    "div.chart",
    {},
    h(
      "div.ticks",
      { "aria-hidden": "true" },
      ticks.map((tick) => h("span", {}, measure.tick(tick))),
    ),
    h("div.bars", { role: "group", "aria-label": "By day", "data-dense": days > 90, onkeydown: walk }, oneStop(bars)),
    h(
      "div.dates",
      {},
      [0, days >> 1, -1].map((index) => h("span", {}, shortDate(dates.at(index)))),
    ),
  );
}

const daysBefore = (day, count) => new Date(Date.parse(day) - count * DAY_MS).toISOString().slice(0, 10);

function roundUp(value) {
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 1.5, 2, 2.5, 3, 4, 5, 6, 8, 10].find((factor) => factor * unit >= value);
}

function bar(day, rows, series, measure, top) {
  const byModel = Map.groupBy(rows, (row) => row.model);
  const parts = [...series].filter(([model]) => byModel.has(model));
  if (!parts.length) return h("div.bar");
  const amount = (model) => measure.format(byModel.get(model));
  const height = (model) => `${(100 * sum(byModel.get(model), measure.of)) / top}%`;
  const label = `${shortDate(day)}: ${parts.map(([model]) => `${model} ${amount(model)}`).join(", ")}`;
  const lines = parts.map(([model, colour]) =>
    h("p", {}, h(`i.swatch.${colour}`), h("span", {}, model), amount(model)),
  );
  return h(
    "div.bar",
    { role: "img", "aria-label": label, tabindex: -1 },
    parts.map(([model, colour]) => h(`i.${colour}`, { style: { height: height(model) } })),
    h("div.tip", {}, h("strong", {}, shortDate(day)), lines),
  );
}

/** The Tab key stops at the latest bar only; the arrows reach the rest. */
function oneStop(bars) {
  bars.findLast((bar) => bar.hasAttribute("tabindex"))?.setAttribute("tabindex", 0);
  bars.slice(bars.length / 2).forEach((bar) => bar.classList.add("late"));
  return bars;
}

function walk({ key, target, currentTarget }) {
  const bars = [...currentTarget.querySelectorAll("[tabindex]")];
  bars[bars.indexOf(target) + { ArrowLeft: -1, ArrowRight: 1 }[key]]?.focus();
}

/** A numbered point for each score with a known cost, on a line that shows the range of its pass rate. */
export function plot(scores) {
  const known = scores.filter((score) => score.cost_per_try !== null);
  if (!known.length) return null;
  const { place, labels } = logAxis(known.map((score) => score.cost_per_try));
  const across = (score) => place(score.cost_per_try);
  const overlap = (one, other) =>
    Math.abs(across(one) - across(other)) < 0.02 && Math.abs(one.pass_rate - other.pass_rate) < 0.05;
  const point = (score, index) => {
    // A marker that would hide earlier ones moves aside, towards the middle. Its line stays at the true cost.
    const aside = known.slice(0, index).filter((other) => overlap(score, other)).length * MARKER_PX;
    const style = { bottom: percent(score.pass_rate), left: `${across(score) < 0.5 ? aside : -aside}px` };
    const [low, high] = score.pass_rate_range;
    const label = `${score.name}: passes ${percent(score.pass_rate)} at ${money(score.cost_per_try)} a try`;
    return h(
      "div.point",
      { style: { left: percent(across(score)) }, "data-loses": score.loses_money },
      h("i", { style: { bottom: percent(low), top: percent(1 - high) } }),
      h("b.marker", { role: "img", "aria-label": label, title: label, style }, String(scores.indexOf(score) + 1)),
    );
  };
  const spans = (texts) => texts.map((text) => h("span", {}, text));
  return h(
    "div.chart.plot",
    {},
    h("div.ticks", { "aria-hidden": "true" }, spans([1, 0.75, 0.5, 0.25, 0].map(percent))),
    h("div.bars", { role: "group", "aria-label": "Pass rate against cost per try" }, known.map(point)),
    h("div.dates", { "aria-hidden": "true" }, spans(labels)),
    h("p.axis", {}, "Cost per try, on a log scale"),
  );
}

/** Prices differ a hundredfold, so each step is ten times the last. A free model gets a step of its own. */
function logAxis(costs) {
  const powers = costs.filter((usd) => usd > 0).map(Math.log10);
  if (!powers.length) return { place: () => 0, labels: ["free"] };
  const free = powers.length < costs.length;
  const first = Math.floor(Math.min(...powers)) - Number(free);
  const steps = Math.max(1, Math.ceil(Math.max(...powers)) - first);
  const label = (_, step) => (free && !step ? "free" : `$${Number(`1e${first + step}`)}`);
  return {
    place: (usd) => (usd ? (Math.log10(usd) - first) / steps : 0),
    labels: Array.from({ length: steps + 1 }, label),
  };
}
