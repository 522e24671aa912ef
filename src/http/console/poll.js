// Refreshes what is shown, and says so when it cannot.

import { pause, reason } from "./api.js";
import { byId } from "./dom.js";
import { duration } from "./format.js";

/** How long a refresh may be overdue. */
const GRACE_MS = 3000;

/** @type {Set<{ everyMs: number, began: number, freshAt: number | null, trouble: string }>} */
const polls = new Set();
let warning = "";

function drawBanner() {
  const now = performance.now();
  const failing = [...polls].filter(
    (it) => it.trouble || now - (it.freshAt ?? it.began) > it.everyMs + GRACE_MS,
  );
  const ages = failing.flatMap((it) => (it.freshAt === null ? [] : now - it.freshAt));
  const parts = [
    failing.length > 0 &&
      (failing.find((it) => it.trouble)?.trouble ?? "The broker is slow to answer."),
    ages.length > 0 && `What you see is ${duration(Math.max(...ages))} old.`,
    warning,
  ];
  const [banner, text] = [byId("trouble"), parts.filter(Boolean).join(" ")];
  if (banner.textContent !== text) banner.textContent = text;
  banner.hidden = !text;
  document.body.classList.toggle("stale", ages.length > 0);
}

/** @param {string} text Stays in the banner until it is replaced. */
export function warn(text) {
  warning = text;
}

/**
 * Refreshes until the page is left, except while its tab is hidden.
 * @param {AbortSignal} signal
 * @param {number} everyMs
 * @param {() => Promise<void>} refresh
 */
export async function poll(signal, everyMs, refresh) {
  const state = {
    everyMs,
    began: performance.now(),
    freshAt: /** @type {number | null} */ (null),
    trouble: "",
  };
  polls.add(state);
  signal.addEventListener("abort", () => {
    polls.delete(state);
    drawBanner();
  });
  for (; !signal.aborted; await pause(everyMs)) {
    if (document.hidden && state.freshAt !== null) continue;
    try {
      await refresh();
      [state.freshAt, state.trouble] = [performance.now(), ""];
    } catch (error) {
      state.trouble = reason(error)
        .replace(/^./, (it) => it.toUpperCase())
        .replace(/\.?$/, ".");
    }
    drawBanner();
  }
}

setInterval(drawBanner, 500);
