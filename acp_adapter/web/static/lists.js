// Controls for lists and for tables of secrets, each bound to one place in the draft.

import { PLAIN_TEXT, addForm } from "./adding.js";
import { byId, h } from "./dom.js";
import { rebuild } from "./draft.js";
import { controlAttributes, controlId, field, problemSlot, setList, visiblePart } from "./fields.js";
import { asList, namesIn } from "./tables.js";

const addButton = (label) => ({ text: "Add", attributes: { "aria-label": `Add to ${label}` } });

function store(place, list, focus = controlId(place)) {
  setList(place, list);
  rebuild();
  byId(focus)?.focus();
}

const removeAt = (place, index, focus) => store(place, asList(place.get()).toSpliced(index, 1), focus);

function moveButton(place, index, name) {
  const idAt = (position) => `${controlId(place.at(position))}:up`;
  const onclick = () => {
    const list = place.get();
    store(place, list.toSpliced(index - 1, 2, list[index], list[index - 1]), idAt(Math.max(1, index - 1)));
  };
  return h("button.quiet", { id: idAt(index), onclick, disabled: !index, "aria-label": `Move ${name} up` }, "↑");
}

/**
 * An add-and-remove list of strings. Text that holds `separator` adds several items. The items of an `ordered` list
 * can also be edited and moved. `none` labels a checkbox for the empty list, where that differs from no list.
 */
export function listField(place, label, { placeholder, suggest, separator = /,/, ordered, none, ...options } = {}) {
  const add = (text) => {
    const added = (separator ? text.split(separator) : [text]).map((item) => item.trim()).filter(Boolean);
    store(place, [...new Set([...asList(place.get()), ...added])], null);
  };
  const form = addForm(place, [{ ...controlAttributes(place), placeholder, list: suggest }], addButton(label), add);
  const items = asList(place.get()).map((item, index) =>
    ordered ? orderedItem(place, index, label, suggest) : chip(visiblePart(item), () => removeAt(place, index)),
  );
  const onchange = ({ target }) => place.set(target.checked ? [] : undefined);
  const box = h("input", { type: "checkbox", checked: Array.isArray(place.get()), onchange });
  const content = ordered ? [h("ol.ordered", {}, items), form] : [form, h("ul.chips", {}, items)];
  return field(place, label, [content, none && !items.length ? h("label.check", {}, box, none) : null], options);
}

function orderedItem(place, index, label, suggest) {
  const [item, name] = [place.at(index), `${label} ${index + 1}`];
  const oninput = ({ target }) => item.set(target.value.trim());
  const attributes = { ...PLAIN_TEXT, id: controlId(item), value: item.get(), list: suggest, "aria-label": name };
  const remove = h("button.quiet", { onclick: () => removeAt(place, index), "aria-label": `Remove ${name}` }, "×");
  return h("li", {}, h("input", { ...attributes, oninput }), moveButton(place, index, name), remove);
}

/** A list of tables, such as rules. `form` gives the fields of one of them. */
export function rowList(place, { noun, initial, form }) {
  const addId = `${controlId(place)}:new`;
  const row = (_, index) => {
    const name = `${noun} ${index + 1}`;
    const remove = h("button.quiet.danger", { onclick: () => removeAt(place, index, addId) }, `Remove ${noun}`);
    const actions = h("div.actions", {}, moveButton(place, index, name), remove);
    const body = h("div.body", {}, form(place.at(index)), problemSlot(place.at(index)), actions);
    return h("div.row", { role: "group", "aria-label": name }, body);
  };
  const onclick = () => {
    const list = asList(place.get());
    store(place, [...list, initial], controlId(place.at(list.length, namesIn(initial)[0])));
  };
  const add = h("div.inline", {}, h("button", { id: addId, onclick }, `Add ${noun}`));
  return [h("div.rows", {}, asList(place.get()).map(row)), problemSlot(place), add];
}

/** Names whose values are secret, such as headers. They can be set and removed, but never read. */
export function secretsField(place, label, options) {
  const add = (name, value) => {
    if (!name || !value) throw new Error(`${label}: give both a name and a value, or clear the boxes.`);
    place.at(name).set(value);
    rebuild();
  };
  const remove = (name) => {
    place.at(name).set(undefined);
    rebuild();
    byId(controlId(place)).focus();
  };
  const boxes = [
    { ...controlAttributes(place), placeholder: "Name" },
    { type: "password", placeholder: "Value", "aria-label": `Value for ${label}` },
  ];
  const chips = namesIn(place.get()).map((name) => chip(name, () => remove(name)));
  return field(place, label, [addForm(place, boxes, addButton(label), add), h("ul.chips", {}, chips)], options);
}

const chip = (text, onclick) =>
  h("li", {}, h("span", {}, text), h("button", { onclick, "aria-label": `Remove ${text}` }, "×"));
