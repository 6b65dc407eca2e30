// Holds what the server says that the draft resolves to, and redraws the elements that show it.

import { fill, h } from "./dom.js";
import { isDirty, rebuild } from "./draft.js";
import { child, same } from "./tables.js";

/** The latest answer of the preview route. */
export const resolved = {};

const updates = new WeakMap();

export function setResolved(latest) {
  // A pool is empty for a moment while its only model is retyped, and that field must not vanish meanwhile.
  const layout = isDirty() && !latest.pool.members.length ? resolved.layout : latest.layout;
  const isSameLayout = same(resolved.layout, layout);
  Object.assign(resolved, latest, { layout });
  if (isSameLayout) updateAll();
  else rebuild();
}

export function updateAll() {
  for (const element of document.querySelectorAll("[data-live]")) updates.get(element)();
}

/** What is known of a provider, a model or an agent. It is empty until the server has seen the name. */
export const factsOf = (section, name) => child(resolved[section], name) ?? {};

/** Calls `update` now and after each answer, for as long as the element is in the page. */
export function keepUpdated(element, update) {
  element.toggleAttribute("data-live", true);
  updates.set(element, update);
  update();
  return element;
}

/** Content that is drawn again after each answer. It is left alone if it is the same, so that no click is lost. */
export function live(draw) {
  const element = h("div.live");
  return keepUpdated(element, () => {
    const fresh = fill(element.cloneNode(), draw());
    if (!fresh.isEqualNode(element)) fill(element, [...fresh.childNodes]);
  });
}
