// Translates keys, clicks and browser events into the state machine's events.

import { api } from "./api.js";
import { choices } from "./choices.js";
import { $ } from "./dom.js";
import { getViewer } from "./render.js";

// Where a layout has no Latin letter or plain digit on a key, the key's position counts.
function getLatinKey({ key, code, shiftKey }) {
  const [, letter, digit] = /^Key(.)|^Digit(.)/.exec(code) ?? [];
  const letterAtPosition = /^[ -~]$/.test(key) ? null : letter;
  return (/^[a-z\d]$/i.test(key) ? key : letterAtPosition || (!shiftKey && digit) || key).toLowerCase();
}

/** Adds the page's event listeners. They read `state`, and change it only through `dispatch`. */
export function listenForInput(state, dispatch) {
  const shortcuts = new Map(Object.entries({
    s: () => dispatch("answered", null),
    u: () => dispatch("undoRequested"),
    backspace: () => choices.isSearched || dispatch("undoRequested"), // Erasing a search too far must not undo.
    w: () => dispatch("suggestionToggled"),
    m: () => $("heat-map")?.checkVisibility() && $("heat-map").click(),
    l: () => dispatch("navigated", "queue"),
    escape: () => dispatch("navigated", "queue"),
    h: () => dispatch("navigated", "history"),
    t: () => dispatch("navigated", "site"),
    i: () => $("open-guide").hidden || dispatch("navigated", "guide"),
  }));

  /** Returns whether the key was consumed. */
  function handleSearchKey(key, { repeat }) {
    if (key === "enter") repeat || !state.draft || dispatch("submitted", choices.getSelectedClass());
    else if (key === "escape") dispatch("typed", ""), $("main").focus({ preventScroll: true });
    else if (key === "arrowdown" || key === "arrowup") choices.moveSelection(key === "arrowdown" ? 1 : -1);
    else return false;
    return true;
  }

  /** Returns whether the key was consumed. */
  function handleKey(event) {
    const [key, { target }] = [getLatinKey(event), event];
    const isLetter = /^[a-z]$/.test(key);
    const runOnce = (action) => Boolean(action) && (event.repeat || action(), true);

    if (target === $("who")) return key === "enter" && ($("main").focus(), false);
    if (event.altKey) return choices.takesLetters && isLetter && runOnce(shortcuts.get(key));
    if (target === $("search")) return !event.isComposing && handleSearchKey(key, event);
    if (state.draft && target === $("main") && handleSearchKey(key, event)) return true;
    if (state.screen.row && choices.beginsSearch(event.key)) return $("search").focus(), false;
    if (choices.takesLetters && isLetter) return false;

    const sibling = { arrowdown: "nextSibling", arrowup: "previousSibling" }[key];
    if (sibling && target.matches(".entry")) return target[sibling]?.focus(), true;
    if (!target.matches("[type=range]") && getViewer(state.screen)?.takeKey(event)) return true;
    const label = choices.getClassForKey(key);
    return runOnce(label === undefined ? shortcuts.get(key) : () => dispatch("answered", label));
  }

  function rename(text) {
    const name = text.trim() || state.annotator;
    $("who").value = name;
    if (name) dispatch("renamed", name);
    else $("welcome").showModal();
  }

  addEventListener("keydown", (event) => {
    if (event.defaultPrevented || event.ctrlKey || event.metaKey || $("welcome").open) return;
    if (handleKey(event)) event.preventDefault();
  });
  // The focus never stays on a clicked button, where Space would press it again.
  addEventListener("click", ({ target, detail }) => {
    if (detail && document.activeElement === target.closest("button")) $("main").focus({ preventScroll: true });
  });
  addEventListener("pagehide", () => api("leave", {}).catch(() => {})); // Otherwise the lease expires.
  addEventListener("visibilitychange", () => dispatch("visibilityChanged"));

  const onSingleClick = (action) => (event) => event.detail > 1 || action(event);
  $("answers").onclick = onSingleClick(({ target }) => target.closest("button") && dispatch("answered", target.closest("button").value));
  $("skip").onclick = onSingleClick(shortcuts.get("s"));
  $("undo").onclick = onSingleClick(shortcuts.get("u"));
  $("ask-why").onclick = shortcuts.get("w");
  for (const button of document.querySelectorAll("nav button")) button.onclick = () => dispatch("navigated", button.value);
  $("search").oninput = () => dispatch("typed", $("search").value);
  $("who").onchange = () => rename($("who").value);
  $("welcome").onclose = () => rename($("name").value);
  rename(localStorage.getItem("who") ?? "");
}
