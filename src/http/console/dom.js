// Builds elements. Text only ever becomes a text node, so no record or name can become markup.

/** @typedef {Node | string} Child */

/** These have handlers or state of their own, so they are replaced as a whole. */
const CONTROLS = ["A", "BUTTON", "INPUT", "SELECT", "DETAILS"];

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

/** @param {string} id */
export const byId = (id) => /** @type {HTMLElement} */ (document.getElementById(id));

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

/** @param {Child[]} children */
export const note = (...children) => h("p", { className: "faint" }, ...children);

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
 * @param {string} text
 * @param {() => void} onclick
 */
export const button = (text, onclick) => h("button", { type: "button", onclick }, text);

/** @param {number[]} nodes */
export const missingNodes = (nodes) =>
  nodes.length > 0
    ? h(
        "p",
        { className: "bad" },
        `This leaves out what is on node ${nodes.join(" and ")}, which did not answer.`,
      )
    : "";

/**
 * @param {Node} old
 * @param {Node} fresh
 */
function patchChildren(old, fresh) {
  const [before, after] = [[...old.childNodes], [...fresh.childNodes]];
  for (const [at, node] of after.entries()) {
    const other = before[at];
    if (!other) old.appendChild(node);
    else if (other.isEqualNode(node)) continue;
    else if (!CONTROLS.includes(node.nodeName) && other.cloneNode().isEqualNode(node.cloneNode()))
      patchChildren(other, node);
    else other.replaceWith(node);
  }
  for (const node of before.slice(after.length)) node.remove();
}

/**
 * Leaves content that has not changed alone, and with it the reader's selection and focus.
 * @param {HTMLElement} place
 * @param {Child[]} children
 */
export function show(place, ...children) {
  const focused = document.activeElement;
  patchChildren(place, box("", ...children));
  if (focused && !focused.isConnected) {
    const controls = /** @type {HTMLElement[]} */ ([...place.querySelectorAll("a, button")]);
    controls.find((it) => it.isEqualNode(focused))?.focus({ preventScroll: true });
  }
}

/**
 * On a phone each row is a block, and each cell shows its column's title.
 * @param {{ title: string, isNumber?: boolean }[]} columns
 * @param {Child[][]} rows
 * @param {HTMLElement[]} [heads]
 */
export function table(columns, rows, heads = columns.map((it) => h("th", {}, it.title))) {
  /** @type {(content: Child, at: number) => HTMLElement} */
  const cell = (content, at) => {
    const td = h("td", { className: columns[at].isNumber ? "number" : "" }, content);
    td.dataset.title = columns[at].title;
    return td;
  };
  for (const [at, head] of heads.entries()) head.className = columns[at].isNumber ? "number" : "";
  return h(
    "table",
    {},
    h("thead", {}, h("tr", {}, ...heads)),
    h("tbody", {}, ...rows.map((row) => h("tr", {}, ...row.map(cell)))),
  );
}
