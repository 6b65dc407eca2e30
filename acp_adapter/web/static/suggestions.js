// Builds the lists that inputs suggest from, out of the presets, the draft and the models that a test has found.

import { about } from "./api.js";
import { testResult } from "./connection-test.js";
import { byId, fill, h } from "./dom.js";
import { at } from "./draft.js";
import { live, resolved } from "./resolved.js";
import { namesIn } from "./tables.js";

export const presetNamed = (name) => about.presets.find((preset) => preset.name === name);

export const providerNames = () => [...namesIn(at("providers").get()), ...about.presets.map(({ name }) => name)];

export const modelsOf = (provider) => testResult("provider", provider)?.models ?? presetNamed(provider)?.models ?? [];

export const drawSuggestions = () => fill(byId("suggestions"), live(lists));

function lists() {
  const declared = Object.values(resolved.models).map(({ provider, model }) => [provider, model]);
  const offered = providerNames().flatMap((provider) => modelsOf(provider).map((model) => [provider, model]));
  const pairs = (list) => list.filter((pair) => pair.every(Boolean)).map((pair) => pair.join(":"));
  const values = {
    "preset-names": about.presets.map(({ name }) => name),
    "provider-names": providerNames(),
    "model-names": [...namesIn(resolved.models), ...pairs(offered)],
    "model-pairs": pairs([...declared, ...offered]),
    "pool-names": resolved.pool.members.map(({ name }) => name),
    "effort-levels": resolved.efforts,
  };
  return Object.entries(values).map(([id, list]) => datalist(id, list));
}

export function datalist(id, values) {
  const options = [...new Set(values)].map((value) => h("option", { value }));
  return h("datalist", { id }, options);
}
