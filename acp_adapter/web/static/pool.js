// The members of the pool: its entries, its slots, and those that another setting brings in.

import { badge, empty, grid, h, more } from "./dom.js";
import { at } from "./draft.js";
import { entryList } from "./entries.js";
import { checkbox, textField, visiblePart } from "./fields.js";
import { listField } from "./lists.js";
import { fallbackField, tuningFields } from "./models.js";
import { live, resolved } from "./resolved.js";
import { editOnServer } from "./saving.js";
import { same } from "./tables.js";

/** Where the file keeps one of the pool's settings. */
export const poolPlace = (setting) => at(...resolved.layout[setting]);

const defaultBadge = (name) => name === resolved.pool.default && badge("default", "good");

const summary = (place) => [h("span.detail", {}, visiblePart(place.at("description").get())), defaultBadge(place.name)];

export const poolEntries = () =>
  entryList(poolPlace("models"), {
    noun: "pool model",
    placeholder: "A name or provider:model",
    suggest: "model-names",
    empty: live(() => !resolved.pool.members.length && noMembers()),
    extraRows: live(impliedRows),
    create: ({ name }) => editOnServer("add-to-pool", { kind: "entry", name }),
    question: newDefault,
    summary,
    form: (place) => grid(memberFields(place)),
  });

const noMembers = () =>
  empty("No models in the pool", "Add a cheap, fast one to take searches and small edits off your main model.");

function impliedRows() {
  const reasons = { default_model: "In the pool as its default", providers: "In the pool through its provider" };
  const row = ({ name, model, place }) => {
    const reason = reasons[place.at(-1)] ?? `The secondary model, ${model}`;
    const brief = h("div.brief", {}, h("span.detail", {}, reason), defaultBadge(name));
    const attributes = { role: "group", "aria-label": `pool member ${name}` };
    return h("div.row.implied", attributes, h("span.name", {}, name), brief);
  };
  const hasOwnRow = ({ place }) => ["models", "slots"].some((key) => same(resolved.layout[key], place.slice(0, -1)));
  return resolved.pool.members.filter((member) => !hasOwnRow(member)).map(row);
}

export const poolSlots = () =>
  entryList(poolPlace("slots"), {
    noun: "slot",
    placeholder: "A role, such as reviewer",
    create: ({ name }) => editOnServer("add-to-pool", { kind: "slot", name }),
    question: newDefault,
    summary: (place) => [summary(place), h("span.fact", {}, place.at("model").get())],
    form: (place) => [
      grid(
        textField(place.at("model"), "Model", { suggest: "model-names", wide: true }),
        memberFields(place),
        listField(place.at("recommended_for"), "Recommended for", { placeholder: "search", wide: true }),
        place.at("default").saved() && checkbox(place.at("default"), "The default slot"),
      ),
      more("Settings for this slot alone", false, tuningFields(place)),
    ],
  });

/** The fields of a pool's section that is itself a slot. */
export const secondarySlot = (section) =>
  more(
    "The secondary model",
    section.at("model").get() !== undefined,
    grid(textField(section.at("model"), "Secondary model", { suggest: "model-names" }), memberFields(section)),
    more("Settings for this slot alone", false, tuningFields(section)),
  );

const memberFields = (place) => [
  textField(place.at("description"), "Hint", {
    placeholder: "fast and cheap; searches and small edits",
    hint: "The main agent chooses by this line.",
    wide: true,
  }),
  textField(place.at("effort"), "Thinking effort", { suggest: "effort-levels", placeholder: "The usual" }),
  textField(place.at("escalate_to"), "Escalate to", { suggest: "pool-names", placeholder: "If its check still fails" }),
  fallbackField(place.at("fallback"), { wide: true, none: "None, not even the model's own" }),
];

/** Asks who takes over from the default, since the next in line may be the dearest model. */
function newDefault({ name }) {
  if (name !== resolved.pool.default) return null;
  const chosen = poolPlace("default_model");
  const others = resolved.pool.members.map((member) => member.name).filter((other) => other !== name);
  if (!others.length) {
    const content = h("p", {}, "This is the pool's last member.");
    return { content, accept: () => void chosen.set(undefined) };
  }
  const options = ["", ...others].map((value) => h("option", { value }, value || "Choose one"));
  const select = h("select", { required: true, "aria-label": "New default" }, options);
  return {
    content: [h("p", {}, "This is the default. Which member should subagents run on instead?"), select],
    accept: () => select.reportValidity() && void chosen.set(select.value),
  };
}
