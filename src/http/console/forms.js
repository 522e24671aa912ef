// Forms, their controls, and the question before a change.

import { reason } from "./api.js";
import { box, button, h, tinted } from "./dom.js";

/**
 * @typedef {import("./dom.js").Child} Child
 * @typedef {"earliest" | "latest" | { offset: number } | { ts_ms: number } | { offsets: Record<string, number> }} Position
 */

/**
 * @param {string} text
 * @param {HTMLElement} control
 */
export function labelled(text, control, className = "") {
  control.ariaLabel = text;
  return h("label", { className }, text, control);
}

/** @param {Record<string, string>} choices Each value with its text. */
export const select = (choices) =>
  h("select", {}, ...Object.entries(choices).map(([value, text]) => h("option", { value }, text)));

/** @param {string} placeholder */
export const numberInput = (placeholder, min = 0) =>
  h("input", { type: "number", min: String(min), placeholder });

/** @param {HTMLInputElement} input */
export const numberIn = (input) => (input.value ? input.valueAsNumber : null);

/**
 * Chooses a place in a partition.
 * @param {string} label
 * @param {{ earliest?: string, latest?: string }} ends
 */
export function positionInput(label, ends) {
  const kind = select({ ...ends, offset: "An offset", time: "A time" });
  const [offset, time] = [numberInput(""), h("input", { type: "datetime-local", step: "1" })];
  const labels = { offset: labelled("Offset", offset), time: labelled("Time", time) };
  function update() {
    [offset.required, time.required] = [kind.value === "offset", kind.value === "time"];
    [labels.offset.hidden, labels.time.hidden] = [!offset.required, !time.required];
  }
  kind.addEventListener("change", update);
  update();
  return {
    elements: [labelled(label, kind), labels.offset, labels.time],
    controls: { from: kind, offset, time },
    update,
    /** @returns {Position} */
    read() {
      if (kind.value === "offset") return { offset: numberIn(offset) ?? 0 };
      if (kind.value === "time") return { ts_ms: new Date(time.value).getTime() || 0 };
      return kind.value === "earliest" ? "earliest" : "latest";
    },
  };
}

/**
 * What `submit` returns or throws is shown under the form.
 * @param {string} action
 * @param {() => Promise<Child>} submit
 * @param {Child[]} controls
 */
export function form(action, submit, ...controls) {
  // The second click of a double click may come after the answer to the first.
  const send = h("button", { type: "submit", onclick: (event) => event.detail <= 1 }, action);
  const outcome = h("output");
  /** @param {SubmitEvent} event */
  async function onsubmit(event) {
    event.preventDefault();
    if (send.ariaDisabled) return;
    send.ariaDisabled = "true";
    outcome.replaceChildren();
    try {
      outcome.replaceChildren(h("span", { className: "good" }, await submit()));
    } catch (error) {
      outcome.replaceChildren(tinted("bad", reason(error)));
    }
    send.ariaDisabled = null;
  }
  return h("form", { onsubmit }, ...controls, send, outcome);
}

/**
 * @param {string} question
 * @param {string} action
 * @param {Child[]} details
 * @returns {Promise<boolean>}
 */
export function confirmed(question, action, ...details) {
  const cancel = Object.assign(
    button("Cancel", () => dialog.close()),
    { autofocus: true },
  );
  // The dialog may open under the second click of a double click.
  const agree = h("button", { className: "danger" }, action);
  agree.onclick = (event) => {
    if (event.detail <= 1) dialog.close("yes");
  };
  const dialog = h(
    "dialog",
    { ariaLabel: question },
    h("h2", {}, question),
    box("details", ...details),
    box("buttons", cancel, agree),
  );
  document.querySelector("main")?.append(dialog);
  dialog.showModal();
  return new Promise((answer) => {
    dialog.onclose = () => {
      dialog.remove();
      answer(dialog.returnValue === "yes");
    };
  });
}
