// Boxes whose text counts only once it is added, such as a new name. The text outlives a rebuild, and Save adds it.

import { byId, h } from "./dom.js";
import { changes } from "./draft.js";

export const PLAIN_TEXT = { autocomplete: "off", autocapitalize: "off", spellcheck: "false" };

const waiting = new Map(); // by the id of the first box

export const hasWaitingText = () => waiting.size > 0;

/** One input for each of `boxes`, and a button. `add` gets their texts, and may throw to refuse them. */
export function addForm(place, boxes, button, add) {
  const { id } = boxes[0];
  const inputs = boxes.map((box, index) => {
    const input = h("input", { ...PLAIN_TEXT, id: `${id}:${index}`, ...box });
    return Object.assign(input, { value: waiting.get(id)?.texts[index] ?? "" });
  });
  const oninput = () => {
    const texts = inputs.map((input) => input.value);
    if (texts.join("").trim()) waiting.set(id, { key: place.key, texts, add });
    else waiting.delete(id);
    changes.dispatchEvent(new Event("edit"));
  };
  const onsubmit = (event) => {
    event.preventDefault();
    if (waiting.has(id)) addOne(id).catch(showRefusal);
    else inputs[0].focus();
  };
  return h("form.inline", { oninput, onsubmit }, inputs, h("button", button.attributes, button.text));
}

/** Adds all that waits under a place. Inner places go first, because a rename would move them. */
export async function addWaitingText(prefix = "") {
  const under = [...waiting].filter(([, { key }]) => key.startsWith(prefix));
  under.sort(([, one], [, other]) => other.key.length - one.key.length);
  for (const [id] of under) if (waiting.has(id)) await addOne(id);
}

export function dropWaitingText(place) {
  for (const [id, { key }] of waiting) if (!place || `${key}.`.startsWith(`${place.key}.`)) waiting.delete(id);
}

async function addOne(id) {
  const entry = waiting.get(id);
  waiting.delete(id);
  try {
    await entry.add(...entry.texts.map((text) => text.trim()));
  } catch (error) {
    waiting.set(id, entry);
    byId(id)?.focus();
    throw error;
  }
}

const showRefusal = (error) => changes.dispatchEvent(new CustomEvent("refuse", { detail: error.message }));
