// Holds the config as it was read, the user's unsaved edits to it, and where those clash with the file's.

import { merge, modelKeysAtRisk } from "./merge.js";
import { child, patchBetween, same, withValue } from "./tables.js";

let base = {};
let edited = {};
let clashing = [];
let lastSave = { sent: {}, saved: {} };
let moves = []; // The unsaved renames, so that what the file has under an old name counts for the new one.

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
  saved: () => path.reduce(child, moves.reduce(withMove, base)),
  // The value as the last save sent it, since the server may have hidden it then.
  asSent: () => {
    const [now, sent, saved] = [edited, lastSave.sent, lastSave.saved].map((config) => path.reduce(child, config));
    return same(now, saved) ? sent : now;
  },
  set: (value) => same(value, path.reduce(child, edited)) || replace(base, withValue(edited, path, value)),
});

/** Applies edits that the server has worked out. Each sets a place, moves it, or removes it. */
export function apply(edits) {
  for (const { place, value, to } of edits) {
    if (to && canMove(moves.reduce(withMove, base), { place, to })) moves.push({ place, to });
    if (to) at(...to).set(at(...place).get());
    at(...place).set(value);
  }
  rebuild();
}

const canMove = (config, { place, to }) =>
  place.reduce(child, config) !== undefined && to.reduce(child, config) === undefined;

const withMove = (config, { place, to }) =>
  withValue(withValue(config, to, place.reduce(child, config)), place, undefined);

/** The path and the new name of each key that was renamed in its own table. */
export const renames = () => moves.filter(isRename).map(({ place, to }) => [place, to.at(-1)]);

const isRename = ({ place, to }) => same(place.slice(0, -1), to.slice(0, -1)) && !place.some(Number.isInteger);

/** Both versions of the file with the renames made. Those that no longer fit the latest are forgotten. */
function withMoves(latest) {
  let versions = [base, latest];
  moves = moves.filter((move) => {
    const fits = versions.every((config) => canMove(config, move));
    if (fits) versions = versions.map((config) => withMove(config, move));
    return fits;
  });
  return versions;
}

/** Moves the edits onto a newer version of the file. `providerOf` resolves a model's provider. */
export function rebase(latest, providerOf) {
  if (same(base, latest)) return;
  const [old, theirs] = withMoves(latest);
  const merged = merge(old, edited, theirs, (path) => clashing.push(at(...path)));
  const message = "Its provider's host was changed in the file after you typed this key.";
  for (const alias of modelKeysAtRisk(old, edited, theirs, providerOf)) {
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
  [moves, lastSave] = [[], { sent, saved }];
  replace(saved, merged);
  rebuild();
}

export function discard() {
  moves = [];
  replace(base, base);
  rebuild();
}

function replace(newBase, newEdited) {
  [base, edited] = [newBase, newEdited];
  const byKey = new Map(clashing.map((place) => [place.key, place]));
  clashing = [...byKey.values()].filter((place) => !same(place.get(), place.saved()));
  changes.dispatchEvent(new Event("edit"));
}
