// Users, ACLs and quotas.

import { get, reason } from "./api.js";
import { card, h, note, show } from "./dom.js";
import { list } from "./list.js";
import { poll } from "./poll.js";

const EXACT = new Intl.NumberFormat("en", { maximumFractionDigits: 6 });

/**
 * @param {Record<string, string>} titles By the name of the field.
 * @returns {import("./list.js").Column<Record<string, any>>[]}
 */
const textColumns = (titles) =>
  Object.entries(titles).map(([field, title]) => ({
    title,
    value: (it) => [it[field] ?? ""].flat().join(", "),
  }));

const SECTIONS = [
  {
    name: "users",
    title: "Users",
    columns: textColumns({ user: "User", mechanisms: "Mechanisms" }),
  },
  {
    name: "acls",
    title: "ACLs",
    columns: textColumns({
      principal: "Principal",
      permission: "Permission",
      operation: "Operation",
      resource: "Resource",
      name: "Name",
      pattern: "Pattern",
      host: "Host",
    }),
  },
  {
    name: "quotas",
    title: "Quotas",
    columns: [
      ...textColumns({ user: "User", client_id: "Client", ip: "Address", quota: "Quota" }),
      {
        title: "Limit",
        value: (/** @type {Record<string, any>} */ it) => it.value,
        format: EXACT.format,
      },
    ],
  },
];

/** @param {import("./main.js").Page} page */
export function accessPage({ main, signal }) {
  main.append(h("h1", {}, "Access"));
  for (const { name, title, columns } of SECTIONS) {
    const [rows, refusal] = [list(name, columns, { sort: columns[0].title }), note()];
    main.append(card(title, refusal, rows.element));
    // Each needs its own permission, or authentication to be on.
    poll(signal, 5000, async () => {
      const found = await get(name, signal).catch((error) => reason(error));
      rows.element.hidden = typeof found === "string";
      show(refusal, rows.element.hidden ? found : "");
      rows.set(found[name] ?? []);
    });
  }
}
