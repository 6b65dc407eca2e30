// Reads, changes and compares the config as plain data.

import { about } from "./api.js";

export const isTable = (value) => typeof value === "object" && value !== null && !Array.isArray(value);

export const asList = (value) => (Array.isArray(value) ? value : []);

export const namesIn = (value) => (isTable(value) ? Object.keys(value) : []);

// Users choose the names, and "constructor" or "__proto__" is a name like any other.
export const child = (parent, name) =>
  typeof parent === "object" && parent !== null && Object.hasOwn(parent, name) ? parent[name] : undefined;

export const allNames = (...tables) => [...new Set(tables.flatMap(namesIn))];

export const tableOf = (pairs) => Object.fromEntries(pairs.filter(([, value]) => value !== undefined));

/** Whether the server has put a tag in the place of this value, or of a part of it. */
export const isHidden = (value) =>
  [value].flat().some((part) => typeof part === "string" && part.includes("<redacted>"));

export function same(left, right) {
  if (Array.isArray(left) && Array.isArray(right)) {
    return left.length === right.length && left.every((item, index) => same(item, right[index]));
  }
  if (!isTable(left) || !isTable(right)) return left === right;
  return allNames(left, right).every((name) => same(child(left, name), child(right, name)));
}

/** A table that the user names or lists, such as a provider or a rule. It exists even when it is empty. */
export const isEntry = (path) =>
  typeof path.at(-1) === "number" ||
  about.named_tables.some((each) => same(each.split("."), [...path.slice(0, -1), "*"]));

export const unlessEmpty = (table, path) =>
  namesIn(table).length || !path.length || isEntry(path) ? table : undefined;

/** A copy with one value set. Undefined removes it, along with any table that this leaves empty. */
export function withValue(parent, path, value, depth = 0) {
  if (depth === path.length) return value;
  const name = path[depth];
  const inner = withValue(child(parent, name), path, value, depth + 1);
  if (typeof name === "number") return asList(parent).toSpliced(name, 1, ...(inner === undefined ? [] : [inner]));
  const changed = { ...(isTable(parent) && parent), [name]: inner };
  return unlessEmpty(tableOf(Object.entries(changed)), path.slice(0, depth));
}

/** The merge patch from one config to another. */
export function patchBetween(before, after) {
  if (!isTable(before) || !isTable(after)) return after ?? null;
  const changed = allNames(before, after).filter((name) => !same(child(before, name), child(after, name)));
  return tableOf(changed.map((name) => [name, patchBetween(child(before, name), child(after, name))]));
}
