// The Models tab.

import { about } from "./api.js";
import { testButton } from "./connection-test.js";
import { badge, card, empty, grid, h, more } from "./dom.js";
import { at } from "./draft.js";
import { entryList, renameField } from "./entries.js";
import { checkbox, countField, membership, numberField, problemSlot, selectField, textField } from "./fields.js";
import { count, rate } from "./format.js";
import { listField } from "./lists.js";
import { providersCard } from "./providers.js";
import { factsOf, live, resolved } from "./resolved.js";
import { datalist, modelsOf, providerNames } from "./suggestions.js";
import { namesIn } from "./tables.js";

const RATES = { input: "Input", output: "Output", cached_input: "Cached input", cache_write: "Cache write" };
const ABILITIES = { thinking: "Can think", always_thinking: "Always thinks", image_in: "Sees images" };

export const modelsTab = () => h("div.stack", {}, providersCard(), modelsCard(), mainCard());

const mainCard = () =>
  card(
    "Main agent",
    "What a new session starts with. The editor can switch the model and its effort at any time.",
    grid(
      textField(at("default_model"), "Main model", {
        suggest: "model-names",
        placeholder: () => resolved.main_model || "A name or provider:model",
      }),
      textField(at("thinking", "effort"), "Thinking effort", {
        suggest: "effort-levels",
        placeholder: "The model's default",
      }),
      countField(at("loop_control", "max_steps_per_turn"), "Steps per turn", { placeholder: "No limit" }),
      countField(at("loop_control", "max_attempts_per_step"), "Tries per request", { placeholder: "5" }),
      at("thinking", "enabled").saved() === false && checkbox(at("thinking", "enabled"), "Think", { usual: true }),
    ),
  );

const modelsCard = () =>
  card(
    "Models",
    "Short names for the models that you use, with their limits, prices and fallbacks.",
    entryList(at("models"), {
      noun: "model",
      placeholder: "A short name, such as fast",
      empty: empty("No models yet", "Name one here, or write provider:model wherever a model is asked for."),
      create,
      summary,
      form,
      actions: (place) => testButton("model", place),
    }),
  );

/** The first model becomes the main one. */
function create(place) {
  if (!at("default_model").get()) at("default_model").set(place.name);
  place.set({ provider: namesIn(at("providers").get()).at(-1) ?? providerNames()[0] });
}

function summary({ name }) {
  const { provider, model, window, price } = factsOf("models", name);
  return [
    h("span.detail", {}, provider ? `${provider}:${model}` : "Not complete yet"),
    name === resolved.main_model && badge("main", "good"),
    window && window.source !== "assumed" && h("span.fact", {}, `${count(window.value)} context`),
    price && h("span.fact", {}, `${rate(price.value.input)} in, ${rate(price.value.output)} out`),
  ];
}

function form(place) {
  const facts = () => factsOf("models", place.name);
  const isSet = (...names) => names.some((name) => place.at(name).get() !== undefined);
  const overrides = place.at("overrides");
  return [
    grid(
      selectField(place.at("provider"), "Provider", providerNames(), { unset: !isSet("provider") && facts().provider }),
      modelIdField(place, facts),
      fallbackField(place.at("fallback"), { wide: true }),
    ),
    sizeAndPriceFields(place, facts),
    (overrides.get() ?? overrides.saved()) &&
      more("Overrides, which replace the model's other settings", true, tuningFields(overrides)),
    more(
      "More settings",
      isSet("base_url", "api_key", "protocol", "support_efforts", "default_effort", "max_input_size"),
      abilityFields(place),
      grid(
        textField(place.at("base_url"), "Own base URL", { placeholder: () => facts().url }),
        textField(place.at("api_key"), "Own API key", { secret: true, placeholder: "The provider's" }),
        selectField(place.at("protocol"), "Own format", about.protocols, { unset: "The provider's" }),
        renameField("models", place),
      ),
    ),
  ];
}

/** The settings that a model, its overrides and a slot all have. */
export const tuningFields = (place) => [sizeAndPriceFields(place), abilityFields(place)];

function sizeAndPriceFields(place, facts = () => ({})) {
  const window = () => (facts().window ? `${facts().window.value} (${facts().window.source})` : "Tokens");
  const rateField = ([name, label]) =>
    numberField(place.at("price", name), label, { placeholder: () => facts().price?.value[name] });
  return [
    grid(
      countField(place.at("max_context_size"), "Context size", { placeholder: window }),
      countField(place.at("max_output_size"), "Longest reply", { placeholder: "Tokens; optional" }),
    ),
    h("h4", {}, "Price in USD per million tokens"),
    h("div.grid.narrow", {}, Object.entries(RATES).map(rateField)),
  ];
}

function abilityFields(place) {
  const abilities = place.at("capabilities");
  const boxes = Object.entries(ABILITIES).map(([name, label]) => checkbox(membership(abilities, name), label));
  return [
    h("h4", {}, "Abilities, if the model is not a known one"),
    h("div.checks", {}, boxes, problemSlot(abilities)),
    grid(
      listField(place.at("support_efforts"), "Effort levels", { suggest: "effort-levels", none: "It cannot think" }),
      textField(place.at("default_effort"), "Default effort", { suggest: "effort-levels" }),
      countField(place.at("max_input_size"), "Longest request", { placeholder: "Tokens; optional" }),
      textField(place.at("display_name"), "Name in the editor"),
    ),
  ];
}

export const fallbackField = (place, options) =>
  listField(place, "Fallbacks", {
    ...options,
    ordered: true,
    suggest: "model-names",
    placeholder: "Another model",
    hint: "Tried in order when this one is down or out of quota.",
  });

function modelIdField(place, facts) {
  const suggest = `models-for:${encodeURIComponent(place.name)}`;
  const placeholder = () => facts().model ?? "As the provider spells it";
  return [
    textField(place.at("model"), "Model ID", { suggest, placeholder }),
    live(() => datalist(suggest, modelsOf(place.at("provider").get() ?? facts().provider))),
  ];
}
