// Merges the page's edits ("mine") with the file's ("theirs"), field by field, given the version that both began from.

import { about } from "./api.js";
import { allNames, asList, child, isEntry, isTable, namesIn, same, tableOf, unlessEmpty } from "./tables.js";

const CREDENTIALS = ["api_key", "api_key_env", "api_key_command", "custom_headers", "headers", "env"];
const ADDRESSES = ["base_url", "type", "provider", "url", "command", "args"];
const COMMAND_LINES = ["command", "args"];

/** Where both sides changed one value, mine stays, and `clash` is called with its path. */
export function merge(base, mine, theirs, clash, path = []) {
  if (same(base, mine)) return theirs;
  if (same(base, theirs) || same(mine, theirs)) return mine;
  const sides = [base, mine, theirs].filter((value) => value !== undefined);
  if (sides.every(isTable) && (sides.length === 3 || !isEntry(path))) {
    return unlessEmpty(mergeTables(base, mine, theirs, clash, path), path);
  }
  let result = null;
  if (sides.every(Array.isArray) && !COMMAND_LINES.includes(path.at(-1))) {
    const lists = [base, mine, theirs].map(asList);
    result = areRowsInPlace(...lists)
      ? base.map((row, index) => merge(row, mine[index], theirs[index], clash, [...path, index]))
      : mergeLists(...lists);
  }
  if (!result) clash(path);
  return result ?? mine;
}

function mergeTables(base, mine, theirs, clash, path) {
  // A key that was typed for the host on the screen must not quietly go to one that the file has named since.
  const hasNewKey = isEntry(path) && gainsCredential(base, mine);
  const mergeField = (name) => {
    const [old, own, other] = [base, mine, theirs].map((table) => child(table, name));
    const isMoved = !same(addressIn(name, old), addressIn(name, other)) && !same(own, other);
    if (!hasNewKey || !isMoved) return merge(old, own, other, clash, [...path, name]);
    clash([...path, name]);
    return own;
  };
  return tableOf(allNames(theirs, mine, base).map((name) => [name, mergeField(name)]));
}

const gainsCredential = (base, mine) =>
  CREDENTIALS.some((name) => child(mine, name) && !same(child(base, name), child(mine, name)));

/** A model's own key goes to its provider's host, so it clashes with a change of that host in the file. */
export function modelKeysAtRisk(base, mine, theirs, providerOf) {
  const host = (config, provider) =>
    ["base_url", "type", "env"].map((name) => addressIn(name, ["providers", provider, name].reduce(child, config)));
  const isAtRisk = (alias) => {
    const old = child(base.models, alias);
    const { provider = providerOf(alias), base_url: ownUrl } = mine.models[alias];
    return gainsCredential(old, mine.models[alias]) && !ownUrl && !same(host(base, provider), host(theirs, provider));
  };
  return namesIn(mine.models).filter(isAtRisk);
}

/** The part of a field that says who is given the credentials. */
function addressIn(name, value) {
  if (name !== "env") return ADDRESSES.includes(name) ? value : undefined;
  return about.url_variables.map((variable) => child(value, variable));
}

const has = (list, item) => list.some((other) => same(item, other));
const among = (list, others) => list.filter((item) => has(others, item));
const without = (list, others) => list.filter((item) => !has(others, item));

/** Rows have no names, so they can be paired only while neither side has added, removed or moved any. */
function areRowsInPlace(base, ...sides) {
  const isInPlace = (row, index) => same(row, base[index]) || !has(base, row);
  const isLike = (row, index) => namesIn(row).some((name) => same(row[name], child(base[index], name)));
  const fits = (side) => side.length === base.length && side.every(isInPlace) && side.every(isLike);
  return base.length > 0 && base.every(isTable) && sides.every(fits);
}

/** Keeps both sides' additions and removals, and one side's new order. Gives null if that would drop a change. */
function mergeLists(base, mine, theirs) {
  const isReordered = (side) => !same(among(side, base), among(base, side));
  const [first, second] = isReordered(mine) ? [mine, theirs] : [theirs, mine];
  const bothReplaced = without(base, [...mine, ...theirs]).length && !same(without(mine, base), without(theirs, base));
  if (bothReplaced || isReordered(second)) return null;
  const result = without(first, without(base, second));
  second.forEach((item, index) => {
    if (has(base, item) || has(result, item)) return;
    const [next] = among(second.slice(index + 1), result);
    result.splice(next === undefined ? result.length : result.findIndex((other) => same(other, next)), 0, item);
  });
  return result;
}
