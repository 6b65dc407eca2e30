// Shows a table of named entries, such as providers or models, as rows that open into forms.

import { addForm, addWaitingText, dropWaitingText } from "./adding.js";
import { byId, fill, h } from "./dom.js";
import { rebuild } from "./draft.js";
import { controlId, field, problemSlot } from "./fields.js";
import { factsOf, live } from "./resolved.js";
import { editOnServer, review, say } from "./saving.js";
import { namesIn } from "./tables.js";

const opened = new Set(); // The keys of the open rows, which stay open when the forms are built again.

/**
 * `kind` has a `noun`, and functions that take an entry's place: `summary`, `form`, and optionally `actions`,
 * `create` (to add one) and `question` (to ask before removing one). `extraRows` follow the entries.
 */
export function entryList(table, kind) {
  const rows = namesIn(table.get()).map((name) => row(table, table.at(name), kind));
  const { placeholder, suggest: list, noun } = kind;
  const box = { id: `${controlId(table)}:new`, placeholder, list, "aria-label": `New ${noun}` };
  return [
    h("div.rows", {}, rows, kind.extraRows),
    !rows.length && kind.empty,
    problemSlot(table),
    addForm(table, [box], { text: `Add ${noun}` }, (name) => add(table.at(name), kind)),
  ];
}

function row(table, place, kind) {
  const brief = live(() => kind.summary(place));
  const body = h("div.body");
  const heading = [h("span.name", {}, place.name), h("div.brief", {}, brief)];
  const summary = h("summary", { id: `${controlId(place)}:row` }, heading);
  const details = h("details", { open: opened.has(place.key) }, summary, body);
  // The form is built on opening, because there may be hundreds of rows.
  const build = () => fill(body, details.open && [kind.form(place), footer(table, place, kind)]);
  details.addEventListener("toggle", () => {
    if (details.open === opened.has(place.key)) return;
    opened[details.open ? "add" : "delete"](place.key);
    build();
    details.dispatchEvent(new Event("rowbuilt", { bubbles: true }));
  });
  build();
  return h("div.row", { role: "group", "aria-label": `${kind.noun} ${place.name}` }, details, problemSlot(place));
}

function footer(table, place, kind) {
  const remove = () => {
    dropWaitingText(place);
    place.set(undefined);
    rebuild();
    byId(`${controlId(table)}:new`)?.focus();
  };
  const onclick = async () => {
    await review().catch((error) => say(error.message));
    const question = kind.question?.(place) ?? usedBy(factsOf(table.key, place.name).used_by);
    if (!question) return remove();
    const box = confirmation(question, remove, () => box.replaceWith(actions));
    actions.replaceWith(box);
    box.querySelector("select, button").focus();
  };
  const button = h("button.quiet.danger", { onclick }, `Remove ${kind.noun}`);
  const actions = h("div.actions", {}, kind.actions?.(place), button);
  return actions;
}

function usedBy(places = []) {
  const advice = `This is used by ${[...new Set(places)].join(", ")}. Those will have to be changed too.`;
  return places.length ? { content: h("p", {}, advice) } : null;
}

/** A question has `content` to show, and may have `accept`, which can return false to stop the removal. */
function confirmation({ content, accept }, remove, cancel) {
  const onclick = () => accept?.() === false || remove();
  const buttons = [h("button", { onclick: cancel }, "Keep it"), h("button.danger", { onclick }, "Remove it")];
  return h("div.confirm", { role: "alert" }, content, h("div.inline", {}, buttons));
}

/** A name that is taken opens its row. */
async function add(place, kind) {
  opened.add(place.key);
  if (place.get() === undefined) await (kind.create ? kind.create(place) : place.set({}));
  rebuild();
  byId(`${controlId(place)}:row`)
    ?.parentElement.querySelector("input, select, textarea")
    .focus();
}

export function renameField(section, place) {
  const rename = async (to) => {
    await addWaitingText(); // Text that waits anywhere may belong to a use of the old name.
    opened.add(`${section}.${to}`);
    await editOnServer("rename", { section, name: place.name, to });
    byId(`${controlId({ key: `${section}.${to}` })}:row`)?.focus();
  };
  const own = { key: `${place.key}:name` };
  const form = addForm(place, [{ id: controlId(own), placeholder: place.name }], { text: "Rename" }, rename);
  const hint = "Each use in the config follows. Profiles keep the old name, and earlier subagents on it cannot resume.";
  return field(own, "New name", form, { hint });
}
