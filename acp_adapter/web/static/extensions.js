// The Extensions tab: MCP servers, other agents and hooks.

import { about } from "./api.js";
import { badge, card, grid, h } from "./dom.js";
import { at } from "./draft.js";
import { entryList, renameField } from "./entries.js";
import { checkbox, numberField, selectField, textField, visiblePart, wordsField } from "./fields.js";
import { rowList, secretsField } from "./lists.js";
import { resolved } from "./resolved.js";

const HIDDEN_ONCE_SAVED = "Hidden once saved, since it may hold a token.";

export const extensionsTab = () => h("div.stack", {}, serversCard(), agentsCard(), hooksCard());

const detail = (value) => h("span.detail", {}, visiblePart(value));

const serversCard = () =>
  card(
    "MCP servers",
    "More tools, from a command or from a URL. New sessions connect to them.",
    entryList(at("mcp_servers"), {
      noun: "server",
      placeholder: "A short name, such as tracker",
      summary: (place) => [
        detail(place.at("url").get() ?? place.at("command").get()),
        !resolved.mcp_servers_in_use.includes(place.name) && badge("not in use"),
      ],
      form: serverForm,
    }),
  );

const serverForm = (place) => [
  grid(
    textField(place.at("command"), "Command", { placeholder: "npx" }),
    wordsField(place.at("args"), "Arguments", { placeholder: "One to a line", hint: HIDDEN_ONCE_SAVED }),
    secretsField(place.at("env"), "Variables"),
    textField(place.at("cwd"), "Folder", { placeholder: "The session's" }),
  ),
  h("h4", {}, "Or a server on the network"),
  grid(
    textField(place.at("url"), "URL", { placeholder: "https://mcp.example.com" }),
    selectField(place.at("transport"), "Transport", ["http", "sse"], { unset: "Automatic" }),
    secretsField(place.at("headers"), "Headers"),
  ),
  place.at("disabled").saved() === undefined
    ? checkbox(place.at("enabled"), "Use this server", { usual: true })
    : checkbox(place.at("disabled"), "Turn this server off"),
];

const agentsCard = () =>
  card(
    "Other agents",
    "Agents that speak ACP. The pool can name one as it names a model.",
    entryList(at("agents"), {
      noun: "agent",
      placeholder: "A short name, such as goose",
      summary: (place) => detail(place.at("command").get()),
      form: (place) =>
        grid(
          wordsField(place.at("command"), "Program and arguments", {
            placeholder: "One to a line",
            hint: "The arguments are hidden once saved.",
          }),
          textField(place.at("model"), "Its model", { placeholder: "The agent's default" }),
          secretsField(place.at("env"), "Variables"),
          renameField("agents", place),
        ),
    }),
  );

const hooksCard = () =>
  card(
    "Hooks",
    "Shell commands that run before or after a tool call, or when an agent stops.",
    rowList(at("hooks"), {
      noun: "hook",
      initial: { event: about.hook_events[0] },
      form: (place) =>
        grid(
          selectField(place.at("event"), "Event", about.hook_events),
          textField(place.at("matcher"), "Matcher", { placeholder: "Every tool; or Edit|Write" }),
          textField(place.at("command"), "Command", { lines: true, hint: HIDDEN_ONCE_SAVED }),
          numberField(place.at("timeout"), "Seconds allowed", { placeholder: "30" }),
        ),
    }),
  );
