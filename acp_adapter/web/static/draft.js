// Holds the config as it was read, the user's unsaved edits to it, and where those clash with the file's.

import { merge, modelKeysAtRisk } from "./merge.js";
import { child, patchBetween, same, withValue } from "./tables.js";

let base = {};
let edited = {};
let clashing = [];

/** "edit" follows every change. "rebuild" follows one after which the forms must be built again. */
export const changes = new EventTarget();

export const rebuild = () => changes.dispatchEvent(new Event("rebuild"));

export const patch = () => patchBetween(base, edited);

export const isDirty = () => !same(base, edited);

/** One place in the config. Its `key` is spelled as the server's problems spell it. */
export const at = (...path) => ({
  key: path.join("."),
  name: path.at(-1),
  at: (...rest) => at(...path, ...rest),
  get: () => path.reduce(child, edited),
  saved: () => path.reduce(child, base),
  set: (value) => same(value, path.reduce(child, edited)) || replace(base, withValue(edited, path, value)),
});

/** Applies edits that the server has worked out. Each sets a place, moves it, or removes it. */
export function apply(edits) {
  for (const { place, value, to } of edits) {
    if (to) at(...to).set(at(...place).get());
    at(...place).set(value);
  }
  rebuild();
}

/** Moves the edits onto a newer version of the file. */
export function rebase(latest) {
  if (same(base, latest)) return;
  const merged = merge(base, edited, latest, (path) => clashing.push(at(...path)));
  const message = "Its provider's host was changed in the file after you typed this key.";
  for (const alias of modelKeysAtRisk(base, edited, latest)) {
    clashing.push({ ...at("models", alias, "api_key"), message });
  }
  replace(latest, merged);
  rebuild();
}

/** The places that were changed both here and in the file, until the user chooses. */
export const clashes = () => clashing;

export function resolveClash(place, value) {
  clashing = clashing.filter(({ key }) => key !== place.key);
  place.set(value);
  replace(base, edited);
  rebuild();
}

/** `sent` is the draft as it was when the save began. Whatever has been typed since is kept. */
export function markSaved(sent, saved) {
  const merged = merge(sent, edited, saved, () => {});
  replace(saved, merged);
  rebuild();
}

export function discard() {
  replace(base, base);
  rebuild();
}

function replace(newBase, newEdited) {
  [base, edited] = [newBase, newEdited];
  const byKey = new Map(clashing.map((place) => [place.key, place]));
  clashing = [...byKey.values()].filter((place) => !same(place.get(), place.saved()));
  changes.dispatchEvent(new Event("edit"));
}
