// A topic's settings, and the changes that cannot be undone.

import { change, path } from "./api.js";
import { button, card, h, note, tinted } from "./dom.js";
import { counted } from "./format.js";
import {
  confirmed,
  form,
  labelled,
  numberIn,
  numberInput,
  positionInput,
  select,
} from "./forms.js";
import { list } from "./list.js";
import { preview } from "./preview.js";

/**
 * @typedef {import("./topic.js").Topic} Topic
 * @typedef {{ name: string, value: string, isOwn: boolean }} Setting
 */

/** @param {{ topic: Topic }} current */
function settingForm(current) {
  const names = Object.keys(current.topic.configs ?? {});
  const [name, value] = [
    select(Object.fromEntries(names.map((it) => [it, it]))),
    h("input", { placeholder: "the default" }),
  ];
  const now = () => current.topic.configs?.[name.value] ?? "";
  /** @param {string} chosen */
  function choose(chosen) {
    name.value = chosen;
    value.value = now();
  }
  name.onchange = () => choose(name.value);
  choose(names[0]);
  async function save() {
    const [{ topic }, key, text] = [current.topic, name.value, value.value.trim()];
    const risk = /^(local\.)?retention\.|^cleanup\.|^delete\./.test(key)
      ? "Records that it no longer keeps are deleted for good."
      : "";
    if (
      !(await confirmed(
        `Change ${key} of topic ${topic}?`,
        "Change",
        h("p", {}, `From ${now() || "nothing"} to ${text || "the default"}. ${risk}`),
      ))
    )
      return "";
    await change("POST", path`topics/${topic}/alter`, { configs: { [key]: text || null } });
    return `Changed ${key}.`;
  }
  return {
    element: form("Save", save, labelled("Setting", name), labelled("New value", value, "grow")),
    /** @param {string} chosen */
    edit(chosen) {
      choose(chosen);
      value.focus();
    },
  };
}

/** @param {string} topic */
function growForm(topic) {
  const total = Object.assign(numberInput("", 1), { required: true });
  async function grow() {
    const wanted = counted(total.valueAsNumber, "partition");
    const warning =
      "Partitions cannot be removed again. New records of a key may go to another partition than its old ones.";
    if (!(await confirmed(`Give topic ${topic} ${wanted}?`, "Add partitions", h("p", {}, warning))))
      return "";
    await change("POST", path`topics/${topic}/alter`, { partitions: total.valueAsNumber });
    return `${topic} has ${wanted}.`;
  }
  return form("Add partitions", grow, labelled("Partitions in all", total));
}

/** @param {string} topic */
function trimForm(topic) {
  const [before, partition] = [
    positionInput("Delete records before", { latest: "The end (all records)" }),
    numberInput("all"),
  ];
  async function trim() {
    const url = path`topics/${topic}/trim`;
    const { offsets, rows, distance } = await preview(
      url,
      { before: before.read(), partition: numberIn(partition) },
      ["Starts at", "Will start at"],
    );
    if (distance === 0) throw new Error("There are no records before that.");
    const amount = counted(distance, "offset");
    if (!(await confirmed(`Delete ${amount} of topic ${topic} for good?`, "Delete records", rows)))
      return "";
    await change("POST", url, { before: { offsets } });
    return `Deleted ${amount}.`;
  }
  return form("Trim", trim, ...before.elements, labelled("Partition", partition));
}

/** @param {string} topic */
function deleteForm(topic) {
  return form("Delete topic", async () => {
    if (
      !(await confirmed(
        `Delete topic ${topic} for good?`,
        "Delete topic",
        h("p", {}, "All its records go, and every group's offsets in it."),
      ))
    )
      return "";
    await change("DELETE", path`topics/${topic}`);
    location.hash = "#/topics";
    return "";
  });
}

/** @type {import("./topic.js").MakeTab} */
export function settingsTab(topic) {
  const current = { topic };
  /** @param {string} operation */
  const may = (operation) => topic.allowed.includes(operation) && !topic.internal;
  const editor = topic.configs && may("alter-configs") ? settingForm(current) : null;
  /** @type {import("./list.js").Column<Setting>[]} */
  const columns = [
    {
      title: "Setting",
      value: (it) => it.name,
      cell: (it) =>
        editor
          ? Object.assign(
              button(it.name, () => editor.edit(it.name)),
              { className: "link" },
            )
          : it.name,
    },
    { title: "Value", value: (it) => it.value },
    {
      title: "From",
      value: (it) => (it.isOwn ? "this topic" : "default"),
      cell: (it) => (it.isOwn ? "this topic" : tinted("faint", "default")),
    },
  ];
  const rows = list("settings", columns, { sort: "-From" });
  const changes = [
    may("alter") ? growForm(topic.topic) : [],
    may("delete") ? [trimForm(topic.topic), deleteForm(topic.topic)] : [],
  ].flat();
  return {
    elements: [
      card(
        "Settings",
        editor?.element ?? "",
        topic.configs ? rows.element : note("Seeing them needs describe-configs on the topic."),
      ),
      changes.length > 0 ? card("Changes that cannot be undone", ...changes) : "",
    ],
    update(fresh) {
      current.topic = fresh;
      rows.set(
        Object.entries(fresh.configs ?? {}).map(([name, value]) => ({
          name,
          value: value ?? "",
          isOwn: Boolean(fresh.overridden?.includes(name)),
        })),
      );
    },
  };
}
