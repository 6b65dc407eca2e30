// Keeps the draft in step with the file: reads it, has the server review the edits, and saves them.

import { addWaitingText, dropWaitingText, hasWaitingText } from "./adding.js";
import { call } from "./api.js";
import { byId, fill, h } from "./dom.js";
import { apply, at, clashes, discard, isDirty, markSaved, patch, rebase, renames } from "./draft.js";
import { revealFirst, setProblems, setReview } from "./problems.js";
import { factsOf, resolved, setResolved } from "./resolved.js";

const TYPING_PAUSE_MS = 200;
const SAVED_MS = 4000;
let reviewTimer, statusTimer;
let revision = null; // of the file that the draft is based on
let queue = Promise.resolve();
let savesUnderWay = 0;

export const hasEdits = () => isDirty() || hasWaitingText();

/** Runs requests one after another, so that a slow answer never replaces a newer one. */
const inOrder = (job) => (queue = queue.then(job, job));

async function readFile() {
  const latest = await call("config?form");
  revision = latest.revision;
  rebase(latest.data, (alias) => factsOf("models", alias).provider);
}

/** Runs a request that needs the file to be as the page last read it, and reads the file again until it is. */
async function withLatestFile(request) {
  for (;;) {
    try {
      return await request();
    } catch (error) {
      if (error.code !== "CONFIG_CHANGED") throw error;
      await readFile();
    }
  }
}

async function preview() {
  const [draft, ofTheFile] = [at().get(), !isDirty()];
  const { data } = await call("preview?form", patch(), revision);
  setResolved(data);
  setReview(data, draft, ofTheFile);
  if (!ofTheFile) announce(data.new_hosts, "Saving sends");
}

export const review = () => inOrder(() => withLatestFile(preview));

export const refresh = () => inOrder(() => readFile().then(() => withLatestFile(preview)));

export function edited() {
  say(hasEdits() ? "Unsaved changes" : "");
  clearTimeout(reviewTimer);
  reviewTimer = setTimeout(() => review().catch((error) => say(error.message)), TYPING_PAUSE_MS);
}

export function editOnServer(route, fields) {
  const request = () => call(`edits/${route}?form`, { ...fields, patch: patch() }, revision);
  return inOrder(async () => apply((await withLatestFile(request)).data));
}

/** A test never goes ahead on a file that the user has not seen, since that may name another host. */
export async function testOnServer(kind, name) {
  if (clashes().length) throw new Error("Choose between your edits and the file's first.");
  try {
    return (await call(`test/${kind}?form`, { name, patch: patch() }, revision)).data;
  } catch (error) {
    if (error.code !== "CONFIG_CHANGED") throw error;
    throw new Error("The file has changed, so nothing was sent. Check the form, and test again.");
  } finally {
    await review();
  }
}

/** The forms stay in use during a save, so that no keystroke is lost. */
export async function save() {
  if (!hasEdits()) return;
  byId("savebar").ariaBusy = ++savesUnderWay > 0;
  try {
    await addWaitingText();
    await inOrder(() => withLatestFile(write));
  } catch (error) {
    if (error.code !== "VALIDATION_FAILED") return say(`Not saved. ${error.message}`);
    if (!resolved.problems.length) setProblems(error.problems);
    stop();
  } finally {
    byId("savebar").ariaBusy = --savesUnderWay > 0;
  }
}

async function write() {
  await preview();
  if (clashes().length) return stop();
  const [sent, newHosts] = [at().get(), resolved.new_hosts];
  const saved = await call("config?form", patch(), revision, renames());
  revision = saved.revision;
  markSaved(sent, saved.data);
  if (hasEdits()) return;
  say("Saved. Running sessions pick it up.");
  if (!announce(newHosts, "The config now sends")) statusTimer = setTimeout(say, SAVED_MS, "");
}

function stop() {
  say("Not saved");
  revealFirst();
}

/** Names the models whose requests go to another host. Returns whether there are any. */
function announce(newHosts, opening) {
  const lines = Object.entries(newHosts).map(([url, models]) => `${opening} ${models.join(", ")} to ${url}.`);
  const box = byId("new-hosts");
  const paragraphs = lines.map((line) => h("p", {}, line));
  if (box.textContent !== lines.join("")) fill(box, paragraphs);
  return lines.length > 0;
}

export function discardEdits() {
  dropWaitingText();
  discard();
  refresh().catch((error) => say(error.message));
}

export function say(text) {
  clearTimeout(statusTimer);
  byId("status").textContent = text;
  byId("save").hidden = byId("discard").hidden = !hasEdits();
  if (!text) fill(byId("new-hosts"));
}
