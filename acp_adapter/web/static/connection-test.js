// The test button, which tries a provider or a model as the form has it now, saved or not.

import { addWaitingText } from "./adding.js";
import { h } from "./dom.js";
import { factsOf, keepUpdated, updateAll } from "./resolved.js";
import { testOnServer } from "./saving.js";

const WAITING = { state: "waiting", message: "Testing…" };
const results = new Map(); // by the tested entry's key

/** The last result, for as long as the settings that it tested are the ones in the form. */
export function testResult(kind, name) {
  const result = results.get(`${kind}s.${name}`);
  return result?.subject === factsOf(`${kind}s`, name).subject ? result : undefined;
}

export function testButton(kind, { key, name }) {
  const outcome = h("span.outcome", { role: "status" });
  keepUpdated(outcome, () => {
    const { state = "", message = "" } = results.get(key) === WAITING ? WAITING : (testResult(kind, name) ?? {});
    outcome.dataset.state = state;
    if (outcome.textContent !== message) outcome.textContent = message;
  });
  const record = (result) => {
    results.set(key, result);
    updateAll();
  };
  const onclick = async () => {
    if (results.get(key) === WAITING) return;
    record(WAITING);
    try {
      await addWaitingText(`${key}.`);
      const result = await testOnServer(kind, name);
      record({ ...result, state: result.ok ? "passed" : "failed" });
    } catch ({ message }) {
      record({ state: "failed", message, subject: factsOf(`${kind}s`, name).subject });
    }
  };
  return [h("button", { id: `test:${encodeURIComponent(key)}`, onclick }, `Test ${kind}`), outcome];
}
