// The Providers card.

import { badge, card, empty, grid, h } from "./dom.js";
import { at, reshape } from "./draft.js";
import { entryList } from "./entries.js";
import { controlAttributes, field, numberField, secretsField, selectField, textField } from "./fields.js";
import { testButton } from "./probe.js";
import { known, presetNamed, rememberModels } from "./suggestions.js";

export const providersCard = () =>
  card(
    "Providers",
    "Where models are served. A saved key is never shown again, and is sent only to its own host.",
    entryList(at("providers"), {
      noun: "provider",
      placeholder: "anthropic, ollama, or any name",
      suggest: "preset-names",
      empty: empty("No providers yet", advice()),
      initial: () => ({}), // with a type and no URL yet, a test would send the key to that type's vendor
      summary,
      form,
      actions: ({ name }) => testButton("provider", name, ({ models }) => rememberModels(name, models)),
    }),
  );

function advice() {
  const ready = known.presets.filter((preset) => preset.key_is_set).map(({ name }) => name);
  return ready.length
    ? `A key for ${ready.join(", ")} is in the environment. Store it here if your editor does not inherit it.`
    : "Add a built-in one by its name, or any server that speaks the OpenAI, Anthropic or Gemini format.";
}

function summary(place) {
  const address = place.at("base_url").get() ?? presetNamed(place.name)?.base_url ?? "";
  return [h("span.detail", {}, String(address).replace(/^https?:\/\//, "")), keyBadge(place)];
}

function keyBadge(place) {
  if (place.at("api_key").get()) return badge("new key", "good");
  if (place.at("has_api_key").get()) return badge("key stored", "good");
  if (place.at("api_key_command").get()) return badge("key command", "good");
  const variable = place.at("api_key_env").get();
  if (variable) return badge(`$${variable}`);
  const preset = !place.at("base_url").get() && presetNamed(place.name);
  if (!preset?.key_variable) return null;
  return preset.key_is_set ? badge(`$${preset.key_variable}`) : badge("no key", "caution");
}

function form(place) {
  const preset = presetNamed(place.name);
  return grid(
    textField(place.at("base_url"), "Base URL", { placeholder: preset?.base_url ?? "https://api.example.com/v1" }),
    selectField(place.at("type"), "Format", known.provider_types, {
      unset: `Automatic (${preset?.type ?? "openai"})`,
      hint: !preset && "With no base URL, this picks its own vendor's API.",
    }),
    keyField(place),
    textField(place.at("api_key_env"), "Or a key variable", {
      placeholder: preset?.key_variable,
      hint: "An editor may not inherit your shell's variables.",
    }),
    secretsField(place.at("custom_headers"), "Extra headers"),
    numberField(place.at("max_concurrency"), "Most requests at once", { placeholder: "Automatic" }),
    place.at("env").get() !== undefined && secretsField(place.at("env"), "Variables"),
  );
}

function keyField(provider) {
  const [key, stored] = [provider.at("api_key"), provider.at("has_api_key")];
  const input = h("input", {
    ...controlAttributes(key),
    type: "password",
    autocomplete: "off",
    placeholder: stored.get() ? "Stored. Type to replace it" : "Paste a key, if the server needs one",
    oninput: () => key.set(input.value.trim() || undefined),
  });
  input.value = key.get() ?? "";
  const onclick = () => {
    key.set(undefined);
    stored.set(undefined);
    input.focus();
    reshape();
  };
  const remove = Boolean(stored.get()) && h("button", { onclick }, "Remove key");
  return field(key, "API key", h("div.inline", {}, input, remove), { hint: "Kept in the config file." });
}
