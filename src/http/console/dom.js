// Builds elements. Text only ever becomes a text node, so no record or name can become markup.

import { count } from "./format.js";

/** @typedef {Node | string} Child */

/**
 * @template {keyof HTMLElementTagNameMap} K
 * @param {K} tag
 * @param {Partial<HTMLElementTagNameMap[K]>} properties
 * @param {Child[]} children
 */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * @param {string} className
 * @param {Child[]} children
 */
export const box = (className, ...children) => h("div", { className }, ...children);

/**
 * @param {string} className
 * @param {string} text
 */
export const tinted = (className, text) => h("span", { className }, text);

/**
 * @param {string} title
 * @param {Child[]} children
 */
export const card = (title, ...children) =>
  h("section", { className: "card" }, h("h2", {}, title), ...children);

/**
 * @param {string} label
 * @param {Child} value
 */
export const figure = (label, value) =>
  box("card figure", tinted("faint", label), h("b", {}, value));

/**
 * @param {string} section
 * @param {string} name
 */
export const link = (section, name) =>
  h("a", { href: `#/${section}/${encodeURIComponent(name)}` }, name);

/**
 * A column whose first cell is a number, or null for an unknown one, is set to the right.
 * @param {string[]} titles
 * @param {(Child | number | null)[][]} rows
 * @param {string} ifEmpty
 */
export function table(titles, rows, ifEmpty) {
  if (rows.length === 0) return h("p", { className: "faint" }, ifEmpty);
  const classes = rows[0].map((cell) =>
    cell === null || typeof cell === "number" ? "number" : "",
  );
  /** @type {(cell: Child | number | null, at: number) => HTMLElement} */
  const td = (cell, at) =>
    h("td", { className: classes[at] }, typeof cell === "number" ? count(cell) : (cell ?? "?"));
  const head = h(
    "tr",
    {},
    ...titles.map((title, at) => h("th", { className: classes[at] }, title)),
  );
  return h(
    "table",
    {},
    h("thead", {}, head),
    h("tbody", {}, ...rows.map((row) => h("tr", {}, ...row.map(td)))),
  );
}

/**
 * Leaves content that has not changed alone, and with it the reader's selection and focus.
 * @param {HTMLElement} place
 * @param {Child[]} children
 */
export function show(place, ...children) {
  const fresh = /** @type {HTMLElement} */ (place.cloneNode());
  fresh.append(...children);
  if (!fresh.isEqualNode(place)) place.replaceChildren(...fresh.childNodes);
}

/**
 * @param {string} text
 * @param {HTMLElement} control
 */
export const labelled = (text, control, className = "") => h("label", { className }, text, control);

/**
 * What `submit` returns or throws is shown under the form.
 * @param {string} action
 * @param {() => Promise<string>} submit
 * @param {Child[]} controls
 */
export function form(action, submit, ...controls) {
  const [outcome, button] = [h("output"), h("button", { type: "submit" }, action)];
  /** @param {SubmitEvent} event */
  const onsubmit = async (event) => {
    event.preventDefault();
    button.disabled = true;
    outcome.replaceChildren(
      await submit().then(
        (text) => tinted("good", text),
        (error) => tinted("bad", error.message),
      ),
    );
    button.disabled = false;
  };
  return h("form", { onsubmit }, ...controls, button, outcome);
}
