// Controls for single values, each bound to one place in the draft.

import { PLAIN_TEXT } from "./adding.js";
import { byId, h } from "./dom.js";
import { rebuild } from "./draft.js";
import { keepUpdated } from "./resolved.js";
import { asList, isHidden, same } from "./tables.js";

// The text of each box as it was typed, so that "2." or a space at the end survives a rebuild.
const typed = new Map();

export const controlId = (place) => `field:${encodeURIComponent(place.key)}`;

/** Where problems.js writes the problems of this place, and of anything under it that has no slot of its own. */
export const problemSlot = (place, message) =>
  h("div.problem", { "data-key": place.key, "data-message": message, id: `${controlId(place)}:problem` });

/** `refusal` replaces the server's message about this field. */
export function field(place, label, content, { hint, wide, refusal } = {}) {
  const id = controlId(place);
  const note = hint && h("p.hint", { id: `${id}:hint` }, hint);
  const parts = [h("label", { for: id }, label), content, note, problemSlot(place, refusal)];
  return h(wide ? "div.field.wide" : "div.field", {}, parts);
}

export function controlAttributes(place) {
  const id = controlId(place);
  return { id, "aria-describedby": `${id}:hint ${id}:problem` };
}

/** A hidden value leaves the box empty, and stays until it is replaced or removed. */
export function textField(place, label, options = {}) {
  const { suggest, secret, parse = String, show = String, remove } = options;
  const value = place.get();
  const { isStored = () => isHidden(value) } = options;
  const kept = value !== undefined && [value, place.saved()].find(isHidden);
  const remembered = typed.get(place.key);
  let text = value === undefined || isHidden(value) ? "" : show(value);
  // A save may hide the value while the user is still typing it, and the next key would then replace it all.
  const isBeingTyped = document.activeElement?.id === controlId(place);
  if (remembered && isBeingTyped && same(remembered.value, place.asSent())) remembered.value = value;
  if (remembered && same(remembered.value, value)) text = remembered.text;
  const oninput = () => {
    place.set(input.value.trim() ? parse(input.value.trim()) : kept || undefined);
    typed.set(place.key, { text: input.value, value: place.get() });
  };
  const attributes = { ...controlAttributes(place), ...PLAIN_TEXT, oninput };
  const input =
    options.lines || text.includes("\n")
      ? h("textarea", { ...attributes, rows: 1 })
      : h("input", { ...attributes, type: secret && "password", list: suggest });
  input.value = text;
  const onclick = () => {
    if (remove) remove();
    else place.set(undefined);
    rebuild();
    byId(controlId(place)).focus();
  };
  const button = h("button", { onclick, "aria-label": `Remove ${label}` }, "Remove");
  keepUpdated(input, () => {
    button.hidden = !isStored();
    input.placeholder = isStored() ? describeHidden(value) : placeholderOf(options);
  });
  return field(place, label, h("div.inline", {}, input, button), options);
}

/** A function gives a placeholder that depends on what the server resolves. */
const placeholderOf = ({ placeholder }) => (typeof placeholder === "function" ? placeholder() : placeholder) ?? "";

/** What may be shown of a value, with dots for its hidden parts. */
export const visiblePart = (value = "") =>
  [value]
    .flat()
    .map((part) => (isHidden(part) ? part.replace(/#\w+$/, "").replaceAll("<redacted>", "•••") : part))
    .join(" ");

const describeHidden = (value) =>
  /^[• ]*$/.test(visiblePart(value)) || !isHidden(value) ? "Stored. Type to replace it" : visiblePart(value);

/** A program's arguments, one to a line. */
export const wordsField = (place, label, options) =>
  textField(place, label, {
    ...options,
    lines: true,
    parse: (text) => text.split(/\s*\n\s*/),
    show: (words) => [words].flat().join("\n"),
  });

// Text that is no such number is sent as typed, for the server to refuse. Dropping it would remove a limit, and
// reading 128.000 as 128 would change it.
const parser = (pattern, convert) => (text) => (pattern.test(text) ? convert(Number(text)) : text);
const DECIMAL = /^-?(\d+\.?\d*|\.\d+)(e-?\d\d?)?$/;

export const countField = (place, label, options) =>
  textField(place, label, { ...options, parse: parser(/^-?\d+$/, Number) });

export const numberField = (place, label, options) =>
  textField(place, label, { ...options, parse: parser(DECIMAL, Number) });

/** A time that the file holds in milliseconds. Only zero itself becomes zero, which means no limit. */
export const minutesField = (place, label, options) =>
  textField(place, label, {
    ...options,
    parse: parser(DECIMAL, (minutes) => Math.sign(minutes) * Math.max(1, Math.round(Math.abs(minutes) * 60_000))),
    show: (value) => String(typeof value === "number" ? value / 60_000 : value),
    refusal: "should be a positive number of minutes, or 0 for no limit",
  });

/** `unset` labels the choice of no value. A value from the file that is not among the choices is still shown. */
export function selectField(place, label, choices, { unset, ...options } = {}) {
  const values = [...new Set([...(unset ? [undefined] : []), ...choices, place.get()])];
  const items = values.map((value) => h("option", { selected: value === place.get() }, visiblePart(value)));
  const onchange = ({ target }) => place.set(values[target.selectedIndex]);
  const select = h("select", { ...controlAttributes(place), onchange }, items);
  if (unset) keepUpdated(select, () => (items[0].textContent = placeholderOf({ placeholder: unset })));
  return field(place, label, select, options);
}

export function checkbox(place, label, { usual = false } = {}) {
  const onchange = ({ target }) => place.set(target.checked === usual ? undefined : target.checked);
  const box = h("input", { ...controlAttributes(place), type: "checkbox", checked: place.get() ?? usual, onchange });
  return h("div.field", {}, h("label.check", {}, box, label), problemSlot(place));
}

/** A list that the file has stays there when it is emptied, because [] can mean more than no list does. */
export const setList = (place, list) => place.set(list.length || Array.isArray(place.saved()) ? list : undefined);

/** Whether a list holds an item, as a place that a checkbox can set. */
export const membership = (list, item) => ({
  key: `${list.key}.${item}`,
  get: () => asList(list.get()).includes(item),
  set: (on) => setList(list, [...asList(list.get()).filter((other) => other !== item), ...(on ? [item] : [])]),
});
