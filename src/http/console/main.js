// Shows the page that the address names.

import { h } from "./dom.js";
import { groupPage, groupsPage } from "./groups.js";
import { overviewPage } from "./overview.js";
import { topicPage, topicsPage } from "./topics.js";

let current = new AbortController();

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

function navigate() {
  current.abort();
  current = new AbortController();
  const [, section = "", name = ""] = location.hash.split("/").map(decoded);
  const main = h("main");
  document.querySelector("main")?.replaceWith(main);
  document.title = `${name || section || "cluster"} · ringmill`;
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = String(tab.getAttribute("href") === `#/${section}`);
  }
  if (section === "topics") (name ? topicPage : topicsPage)(main, current.signal, name);
  else if (section === "groups") (name ? groupPage : groupsPage)(main, current.signal, name);
  else overviewPage(main, current.signal);
}

addEventListener("hashchange", navigate);
navigate();
