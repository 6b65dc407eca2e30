// Shows each problem and clash beside its field. The file's own problems are also listed above the forms.

import { byId, fill, h, notice } from "./dom.js";
import { apply, at, clashes, resolveClash } from "./draft.js";
import { controlId } from "./fields.js";
import { plural } from "./format.js";
import { isHidden, isTable, same } from "./tables.js";

let found = []; // in the draft
let reviewed = null; // the draft that they were found in
let file = { problems: [], warnings: [] }; // Notices come from the saved file, or typing would shift the page.
let listed = null;
const drawn = new WeakMap();

export function setReview(review, draft, ofTheFile) {
  if (ofTheFile) file = review;
  reviewed = draft;
  setProblems(review.problems);
}

export function setProblems(latest) {
  found = latest;
  drawProblems();
}

const allProblems = () => [...clashes().map(asProblem), ...found];

function asProblem(place) {
  const theirs = place.saved();
  const canQuote = !isHidden(theirs) && ![theirs].flat().some(isTable);
  const change = canQuote ? `changed to ${JSON.stringify(theirs)}` : "changed";
  const message = `This was ${theirs === undefined ? "removed" : change} in the file while you were editing.`;
  return { key: place.key, message: place.message ?? message, clash: true };
}

function clashButtons({ key }) {
  const choose = (side) => () => {
    const place = clashes().find((each) => each.key === key);
    resolveClash(place, place[side]());
  };
  const buttons = { "Keep mine": choose("get"), "Use the file's": choose("saved") };
  return Object.entries(buttons).map(([label, onclick]) => h("button", { onclick }, label));
}

export function drawProblems() {
  const problems = allProblems();
  const bySlot = Map.groupBy(problems, slotFor);
  for (const slot of document.querySelectorAll(".problem")) mark(slot, bySlot.get(slot) ?? []);
  for (const tab of document.querySelectorAll("[role=tab]")) {
    const marked = byId(tab.getAttribute("aria-controls")).querySelector(".problem:not(:empty)");
    tab.toggleAttribute("data-problems", marked !== null);
  }
  const button = Object.assign(byId("show-problem"), { hidden: !problems.length });
  button.textContent = plural(problems.length, "problem");
  button.onclick = revealFirst;
  const isInFile = ({ key, message }) => file.problems.some((old) => old.key === key && old.message === message);
  drawNotices(problems.filter((problem) => !slotFor(problem) || isInFile(problem)));
}

/** The slot with the longest key that the problem's key starts with. */
function slotFor({ key }) {
  for (let rest = key; rest; rest = rest.replace(/\.?[^.]*$/, "")) {
    const slot = byId(`${controlId({ key: rest })}:problem`);
    if (slot) return slot;
  }
  return null;
}

function mark(slot, problems) {
  if (same(drawn.get(slot), problems)) return; // Drawing a button again would lose a click on it.
  drawn.set(slot, problems);
  const line = (problem) => {
    const message = (!problem.clash && slot.dataset.message) || problem.message;
    const text = [problem.key.slice(slot.dataset.key.length + 1), message].filter(Boolean).join(": ");
    return h("p", {}, text, problem.clash && h("span.buttons", {}, clashButtons(problem)));
  };
  fill(slot, problems.map(line));
  controlOf(slot)?.setAttribute("aria-invalid", problems.length > 0);
}

const controlOf = (slot) => byId(slot.id.replace(/:problem$/, ""));

function drawNotices(problems) {
  const [setup, warnings] = [file.needs_setup && file.next_step, file.warnings];
  if (same(listed, [problems, setup, warnings])) return; // A screen reader would read them out again.
  listed = [problems, setup, warnings];
  const paragraphs = warnings.map((warning) => h("p", {}, warning));
  fill(
    byId("notices"),
    problems.length > 0 && notice("bad", "Fix this here, or in the config file", h("ul", {}, problems.map(item))),
    setup && notice("good", "Finish setting up", h("p", {}, setup)),
    warnings.length > 0 && notice("caution", "Worth a look", paragraphs),
  );
}

function item(problem) {
  const fixButton = ({ label, edit }) => {
    // A fix may name a list's item by its position, so it holds only for the draft that was reviewed.
    const onclick = () => same(reviewed, at().get()) && apply([edit]);
    return h("button.quiet", { onclick, "aria-label": `${label}: ${problem.key}` }, label);
  };
  const buttons = [
    slotFor(problem) && h("button.quiet", { onclick: () => reveal(problem) }, "Show"),
    problem.clash ? clashButtons(problem) : problem.fixes?.map(fixButton),
  ];
  return h("li", {}, h("span", {}, h("code", {}, problem.key), " ", problem.message), h("span.buttons", {}, buttons));
}

export const revealFirst = () => reveal(allProblems()[0]);

function reveal(problem) {
  const slot = slotFor(problem);
  if (!slot) return byId("notices").scrollIntoView();
  byId(`${slot.closest("[role=tabpanel]").id}-tab`).click();
  const row = slot.closest(".row")?.querySelector(":scope > details:not([open])");
  if (row) {
    row.addEventListener("toggle", () => reveal(problem), { once: true }); // Its fields exist only once it is open.
    row.open = true;
  }
  slot.closest(".more")?.toggleAttribute("open", true);
  slot.scrollIntoView({ block: "center" });
  controlOf(slot)?.focus();
}
