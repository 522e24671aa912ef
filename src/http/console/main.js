// Shows the page that the address names, and who is logged in.

import { accessPage } from "./access.js";
import { BASE, get } from "./api.js";
import { clientsPage } from "./clients.js";
import { button, byId, h, note, show, tinted } from "./dom.js";
import { groupPage } from "./group.js";
import { groupsPage } from "./groups.js";
import { overviewPage } from "./overview.js";
import { restoreScroll, segments } from "./place.js";
import { poll, warn } from "./poll.js";
import { recordPage } from "./record.js";
import { topicPage } from "./topic.js";
import { topicsPage } from "./topics.js";

/** @typedef {{ main: HTMLElement, signal: AbortSignal, seesCluster: boolean }} Page */

const SESSION_TIMEOUT_MS = 3000;
const NO_QUORUM =
  "This node has no quorum. No leader can be elected and nothing can be changed until most of the voters are back.";

const loggedIn = new AbortController();
let current = new AbortController();
/** @type {boolean | null} */
let seesCluster = null;

function clear() {
  current.abort();
  current = new AbortController();
  const main = h("main");
  document.querySelector("main")?.replaceWith(main);
  return main;
}

function navigate() {
  if (seesCluster === null || loggedIn.signal.aborted) return;
  const [section = "", name = "", ...rest] = segments();
  const page = { main: clear(), signal: current.signal, seesCluster };
  document.title = `${name || section || "cluster"} · ringmill`;
  for (const tab of document.querySelectorAll("header nav a")) {
    tab.ariaCurrent = String(tab.getAttribute("href") === `#/${section}`);
  }
  restoreScroll(page.main, page.signal);
  if (section === "topics" && rest.length === 2) recordPage(page, name, rest[0], rest[1]);
  else if (section === "topics") (name ? topicPage : topicsPage)(page, name);
  else if (section === "groups") (name ? groupPage : groupsPage)(page, name);
  else if (section === "clients") clientsPage(page);
  else if (!seesCluster) {
    const topics = h("a", { href: "#/topics" }, "topics");
    page.main.append(
      note(
        "This page needs describe on the cluster, which no ACL gives you. You can see your ",
        topics,
        ".",
      ),
    );
  } else if (section === "access") accessPage(page);
  else overviewPage(page);
}

/** A browser forgets a Basic login only when it is given another, which `fetch` cannot do. */
function logOut() {
  loggedIn.abort();
  warn("");
  const [main, request] = [clear(), new XMLHttpRequest()];
  request.open("GET", new URL("logout", BASE), true, "logged-out", "");
  request.onloadend = () => {
    const again = button("Log in", () => location.reload());
    const text =
      request.status === 200
        ? "You are logged out."
        : "The browser keeps your login until you close it.";
    show(byId("user"));
    show(main, h("h1", {}, text), again);
  };
  request.send();
}

addEventListener("popstate", navigate);
poll(loggedIn.signal, 1000, async () => {
  const session = await get("session", loggedIn.signal, SESSION_TIMEOUT_MS).catch((error) => {
    warn("");
    throw error;
  });
  warn(session.has_quorum ? "" : NO_QUORUM);
  if (session.user !== null)
    show(byId("user"), tinted("faint", session.user), button("Log out", logOut));
  if (seesCluster !== session.sees_cluster) {
    seesCluster = session.sees_cluster;
    navigate();
  }
});
