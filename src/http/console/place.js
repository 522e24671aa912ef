// Keeps the reader's place in the address and the history, for reload, Back and links.

/** @param {string} text */
function decoded(text) {
  try {
    return decodeURIComponent(text);
  } catch {
    return text;
  }
}

/** The parts of the address after `#/`. */
export const segments = () => location.hash.split("?")[0].split("/").slice(1).map(decoded);

const query = () => new URLSearchParams(location.hash.split("?").slice(1).join("?"));

/** @param {string} name */
export const param = (name) => query().get(name) ?? "";

/**
 * @param {Record<string, string>} params An empty one is removed.
 * @param {object} [step] Makes a new entry in the history, which holds this.
 */
export function remember(params, step) {
  const all = query();
  for (const [name, value] of Object.entries(params)) {
    if (value) all.set(name, value);
    else all.delete(name);
  }
  const url = `${location.hash.split("?")[0] || "#/"}${all.size > 0 ? `?${all}` : ""}`;
  if (step) history.pushState(step, "", url);
  else history.replaceState(history.state, "", url);
}

/**
 * A page fills in bit by bit, so this waits until it is long enough.
 * @param {HTMLElement} main
 * @param {AbortSignal} signal
 */
export function restoreScroll(main, signal) {
  const top = history.state?.scroll ?? 0;
  let isRestored = false;
  const observer = new ResizeObserver(() => {
    if (!isRestored) scrollTo(0, top);
    isRestored ||= scrollY >= top - 1;
  });
  observer.observe(main);
  signal.addEventListener("abort", () => observer.disconnect());
  for (const input of ["wheel", "touchstart", "keydown", "pointerdown"]) {
    addEventListener(
      input,
      () => {
        isRestored = true;
      },
      { signal, passive: true },
    );
  }
  const save = () => isRestored && history.replaceState({ ...history.state, scroll: scrollY }, "");
  addEventListener("scrollend", save, { signal });
  addEventListener("click", save, { signal, capture: true });
}

history.scrollRestoration = "manual";
