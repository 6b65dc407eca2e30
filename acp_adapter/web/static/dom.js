// Elements are built only here, and strings only ever become text nodes: no name or hint can turn into markup.

export const byId = (id) => document.getElementById(id);

/** h("button.primary", {onclick}, "Save"). Attributes and children that are false, null or undefined are left out. */
export function h(selector, attributes = {}, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") Object.assign(element.style, value);
    else if (present(value)) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter(present));
  return element;
}

const present = (value) => value !== false && value !== null && value !== undefined;

export const header = (title, about, level = "h2") => h("header", {}, h(level, {}, title), h("p", {}, about));

export const card = (title, about, ...content) =>
  h("section.card", { "aria-label": title }, header(title, about), h("div.content", {}, content));

export const part = (title, about, ...content) =>
  h("section.part", { "aria-label": title }, header(title, about, "h3"), content);

export const grid = (...fields) => h("div.grid", {}, fields);

/** Fields that few people need. It starts open if any of them is in use. */
export const more = (title, open, ...content) =>
  h("details.more", { open }, h("summary", {}, title), h("div.content", {}, content));

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, {}, text);

export const empty = (title, advice) => h("div.empty", {}, h("strong", {}, title), h("p", {}, advice));

export const notice = (tone, title, ...content) => h(`div.notice.${tone}`, {}, h("strong", {}, title), content);
