// A table that sorts, filters and pages, and keeps all three in the address.

import { box, button, h, note, show, table, tinted } from "./dom.js";
import { count } from "./format.js";
import { labelled } from "./forms.js";
import { param, remember } from "./place.js";

/**
 * @template Row
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: Row) => string | number | null} value What is sorted and filtered. Null is unknown.
 * @property {(row: Row) => import("./dom.js").Child} [cell]
 * @property {(value: number) => string} [format] Makes it a column of numbers.
 */

const { compare } = new Intl.Collator("en", { numeric: true });

/**
 * An unknown number may be the worst, so it counts as the largest.
 * @param {string | number | null} a
 * @param {string | number | null} b
 */
function order(a, b) {
  if (a === null || b === null) return Number(a === null) - Number(b === null);
  return typeof a === "number" && typeof b === "number" ? a - b : compare(String(a), String(b));
}

/**
 * @template Row
 * @param {Column<Row>} column
 * @param {Row} row
 */
function cell({ value, cell, format }, row) {
  if (cell) return cell(row);
  const found = value(row);
  if (found === null) return tinted("faint", "unknown");
  return typeof found === "number" && format ? format(found) : String(found);
}

/**
 * @template Row
 * @param {string} name What the rows are, in the plural.
 * @param {Column<Row>[]} columns
 * @param {{ sort?: string, pageRows?: number }} options `sort` is a title, after `-` for the largest first.
 */
export function list(name, columns, { sort = "", pageRows = 100 } = {}) {
  const keys = { filter: `${name}.filter`, sort: `${name}.sort`, page: `${name}.page` };
  /** @type {Row[] | null} */
  let rows = null;
  const [body, position] = [box(""), tinted("faint", "")];
  const filter = h("input", { type: "search", value: param(keys.filter) });
  const [previous, next] = [button("Previous", () => turn(-1)), button("Next", () => turn(1))];
  let page = 0;

  /** @param {Record<string, string>} params */
  function update(params) {
    remember({ [keys.page]: "", ...params });
    draw();
  }
  /** @param {number} step */
  const turn = (step) => update({ [keys.page]: String(page + 1 + step) });
  filter.oninput = () => update({ [keys.filter]: filter.value });

  /** @type {(column: Column<Row>, sorted: string) => HTMLElement} */
  function head({ title, format }, sorted) {
    const [first, second] = format ? [`-${title}`, title] : [title, `-${title}`];
    const ariaSort = { [title]: "ascending", [`-${title}`]: "descending" }[sorted] ?? null;
    return h(
      "th",
      { ariaSort },
      button(title, () =>
        update({ [keys.sort]: (param(keys.sort) || sort) === first ? second : first }),
      ),
    );
  }

  function draw() {
    [previous.hidden, next.hidden] = [true, true];
    if (!rows) return show(body, note("Loading…"));
    const [wanted, sorted] = [filter.value.trim().toLowerCase(), param(keys.sort) || sort];
    const found = rows.filter(
      (row) =>
        !wanted ||
        columns.some(
          (it) =>
            !it.format &&
            String(it.value(row) ?? "")
              .toLowerCase()
              .includes(wanted),
        ),
    );
    const by = columns.find((it) => it.title === sorted.replace(/^-/, ""));
    const sign = sorted.startsWith("-") ? -1 : 1;
    if (by) found.sort((a, b) => sign * order(by.value(a), by.value(b)));
    const pages = Math.ceil(found.length / pageRows);
    page = Math.max(Math.min((Number.parseInt(param(keys.page), 10) || 1) - 1, pages - 1), 0);
    const shown = found.slice(page * pageRows, (page + 1) * pageRows);
    [previous.hidden, previous.disabled] = [pages <= 1, page === 0];
    [next.hidden, next.disabled] = [pages <= 1, page === pages - 1];
    const range =
      pages > 1
        ? `${count(page * pageRows + 1)} to ${count(page * pageRows + shown.length)} of `
        : "";
    show(
      position,
      `${range}${count(found.length)}${wanted ? ` that match, of ${count(rows.length)}` : " in all"}`,
    );
    const titles = columns.map(({ title, format }) => ({ title, isNumber: Boolean(format) }));
    const cells = shown.map((row) => columns.map((it) => cell(it, row)));
    show(
      body,
      found.length > 0
        ? table(
            titles,
            cells,
            columns.map((it) => head(it, sorted)),
          )
        : note(`No ${name.replace("acls", "ACLs")}.`),
    );
  }

  draw();
  return {
    element: box(
      `list ${name}`,
      box("controls", labelled(`Filter ${name}`, filter), position, previous, next),
      body,
    ),
    /** @param {Row[]} fresh */
    set(fresh) {
      rows = fresh;
      draw();
    },
  };
}
