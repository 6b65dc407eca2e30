// The Providers card.

import { about } from "./api.js";
import { testButton } from "./connection-test.js";
import { badge, card, empty, grid, h, more } from "./dom.js";
import { apply, at } from "./draft.js";
import { entryList, renameField } from "./entries.js";
import { countField, minutesField, selectField, textField } from "./fields.js";
import { secretsField } from "./lists.js";
import { factsOf } from "./resolved.js";
import { presetNamed } from "./suggestions.js";
import { isHidden } from "./tables.js";

const KEY_BADGES = {
  file: ["key stored", "good"],
  command: ["key command", "good"],
  variable: ["key variable", "plain"],
  missing: ["no key", "caution"],
};

// A new provider starts with no type, because a type and no URL would send its key to that type's vendor.
export const providersCard = () =>
  card(
    "Providers",
    "Where models are served. A saved key is never shown again, and is sent only to its own host.",
    entryList(at("providers"), {
      noun: "provider",
      placeholder: "anthropic, ollama, or any name",
      suggest: "preset-names",
      empty: empty("No providers yet", advice()),
      summary,
      form,
      actions: (place) => testButton("provider", place),
    }),
  );

function advice() {
  const ready = about.presets.filter((preset) => preset.key_is_set).map(({ name }) => name);
  return ready.length
    ? `A key for ${ready.join(", ")} is in the environment. Store it here if your editor does not inherit it.`
    : "Add a built-in one by its name, or any server that speaks the OpenAI, Anthropic or Gemini format.";
}

function summary({ name }) {
  const { url = "", key } = factsOf("providers", name);
  return [h("span.detail", {}, url.replace(/^https?:\/\//, "")), key && badge(...KEY_BADGES[key])];
}

function form(place) {
  const facts = () => factsOf("providers", place.name);
  const preset = presetNamed(place.name);
  const rare = ["api_key_command", "custom_headers", "env", "max_concurrency", "stall_timeout_ms"];
  return [
    grid(
      textField(place.at("base_url"), "Base URL", { placeholder: () => facts().url || "https://api.example.com/v1" }),
      selectField(place.at("type"), "Format", about.provider_types, {
        unset: () => (place.at("type").get() || !facts().type ? "Automatic" : `Automatic (${facts().type})`),
        hint: !preset && "With no base URL, this picks its own vendor's API.",
      }),
      keyField(place, () => facts().key_places ?? []),
      textField(place.at("api_key_env"), "Or a key variable", {
        placeholder: preset?.key_variable,
        hint: "An editor may not inherit your shell's variables.",
      }),
    ),
    more(
      "More settings",
      rare.some((name) => place.at(name).get() !== undefined),
      grid(
        textField(place.at("api_key_command"), "Key command", { placeholder: "A shell command that prints the key" }),
        secretsField(place.at("custom_headers"), "Extra headers"),
        countField(place.at("max_concurrency"), "Most requests at once", { placeholder: "Automatic" }),
        minutesField(place.at("stall_timeout_ms"), "Minutes of silence allowed", { placeholder: "5" }),
        place.at("env").get() !== undefined && secretsField(place.at("env"), "Variables"),
        renameField("providers", place),
      ),
    ),
  ];
}

/** The file may hold the key in several places, and Remove clears them all. */
const keyField = (provider, places) =>
  textField(provider.at("api_key"), "API key", {
    secret: true,
    isStored: () => places().some((path) => isHidden(provider.at(...path).get())),
    remove: () => apply([...places(), ["api_key"]].map((path) => ({ place: ["providers", provider.name, ...path] }))),
    placeholder: "Paste a key, if the server needs one",
    hint: "Kept in the config file.",
  });
