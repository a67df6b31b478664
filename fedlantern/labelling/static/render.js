// Makes the document show the state. It never changes the state.

import { choices } from "./choices.js";
import { $, fill, h, words } from "./dom.js";
import { viewerOf } from "./viewer.js";
import * as views from "./views.js";

const VIEW_BY_SCREEN_KIND = { queue: "label", correction: "label", lost: "label", history: "history", site: "site", guide: "guide" };

const viewers = new Map(); // by row name: for the row on screen, and the next one
const renderedInputs = new Map();

export const getViewer = (screen) => viewers.get(screen.row?.name);

/** Whether any of `inputs` differs from the last call for this `part` of the page. */
function hasChanged(part, ...inputs) {
  const previous = renderedInputs.get(part);
  renderedInputs.set(part, inputs);
  return !previous || inputs.some((input, index) => input !== previous[index]);
}

export function render(state, { isReady, canUndo }, dispatch) {
  const { screen, queue } = state;
  const view = VIEW_BY_SCREEN_KIND[screen.kind];
  renderStudy(queue, dispatch);
  renderFrame(state, view);
  renderMessage(state);
  choices.showDraft(state.draft && { isStale: state.draft.screen !== screen });
  if (hasChanged("screen", screen)) presentScreen(state, dispatch);
  renderContent(state, dispatch);
  if (screen.phase !== "loading") preloadViewers([screen.row, queue.row, queue.upcoming], dispatch);

  for (const button of choices.buttons) button.ariaDisabled = !isReady || Boolean(screen.imageError);
  $("skip").ariaDisabled = !isReady || !screen.row;
  $("undo").ariaDisabled = !isReady || !canUndo;
  $("ask-why").ariaDisabled = !screen.row || Boolean(screen.imageError);
}

function renderStudy(queue, dispatch) {
  const { instructions, classes = [], descriptions = [] } = queue;
  if (!hasChanged("study", JSON.stringify([instructions, classes, descriptions]))) return;
  choices.setClasses(classes, descriptions);
  $("open-guide").hidden = !instructions && !descriptions.some(Boolean);
  fill($("guide-view"), views.guide({ instructions, classes, descriptions }, () => dispatch("navigated", "queue")));
}

function renderFrame({ screen: { row, entry, isReturned }, queue }, view) {
  for (const button of document.querySelectorAll("nav button")) {
    button.ariaCurrent = button.dataset.view === view ? "page" : null;
    $(`${button.dataset.view}-view`).hidden = button.dataset.view !== view;
  }
  document.title = `${queue.waiting ? `(${queue.waiting}) ` : ""}Fedlantern`;
  $("site").textContent = queue.site ?? "";
  fill($("question"), entry ? views.answered(entry.disputed ? entry.opinions : [entry])
    : row ? ["Which ", words(queue.label), "?"] : "Labelling");
  $("count").textContent = queue.classes ? `${queue.done} done · ${queue.waiting} waiting` : "";
  $("progress").value = queue.done / (queue.done + queue.waiting) || 0;
  fill($("silence"), queue.silentSince && views.silence(queue.silentSince));
  $("returned").hidden = !isReturned;
  $("choices").hidden = !row;
  $("actions").hidden = view !== "label" || !queue.classes;
}

// A problem stays until the next request. Nothing else replaces it.
function renderMessage({ request, outcome, outage, rejection }) {
  const requestText = request && (request.isSlow || rejection) ? request.text : null;
  const isProblem = Boolean(rejection || outage || outcome?.isProblem || request?.isProblem);
  const result = isProblem && !outcome?.isProblem ? null : outcome?.content;
  if (!hasChanged("message", requestText, result, outage, rejection)) return;
  const parts = [...new Set([requestText, result, outage, rejection].filter(Boolean))];
  fill($("message"), parts.map((part, index) => [index > 0 && " ", part])).className = isProblem ? "problem" : "";
}

/** Shows a new screen, and dispatches `painted` once it is visible, with its image. */
async function presentScreen({ screen, draft }, dispatch) {
  const { row } = screen;
  const viewer = row?.image ? loadViewer(row.name, dispatch) : null;
  if (row) fill($("record"), viewer?.element, views.record(row));
  if (screen.kind === "history") fill($("history-view"), views.history(screen.entries, () => dispatch("olderEntriesRequested")));
  scrollTo(0, 0);
  await Promise.resolve(); // `renderContent` creates the elements that can take the focus.
  const focusTarget = draft ? row && $("search")
    : { history: document.querySelector(".entry"), lost: $("go-on") }[screen.kind];
  if (document.activeElement !== $("who")) (focusTarget || $("main")).focus({ preventScroll: true });

  const imageError = await viewer?.loaded.catch((error) => {
    viewer.element.replaceWith(views.notice("This image cannot be shown", error.message,
      "“Can’t tell” goes on to the next row. Once the image is back, it can be labelled from History."));
    return error;
  });
  await new Promise(requestAnimationFrame);
  dispatch("painted", screen, imageError);
}

/** Renders the parts of a screen that can change while it is shown. */
function renderContent({ screen, queue }, dispatch) {
  if (hasChanged("notice", screen, screen.kind === "queue" && queue.state)) {
    const goOn = h("button", { id: "go-on", className: "primary", onclick: () => dispatch("navigated", "queue") }, "Go on");
    if (screen.kind === "lost") fill($("record"), views.idle("lost", null, goOn));
    else if (screen.kind === "queue" && !screen.row) fill($("record"), views.idle(queue.state, queue.model));
  }
  if (hasChanged("suggestion", screen, screen.suggestion)) {
    const viewer = getViewer(screen);
    viewer?.overlay(null);
    fill($("why"), screen.suggestion && views.why(screen.suggestion, viewer?.overlay)).hidden = !screen.suggestion;
    if (screen.suggestion) $("why").scrollIntoView({ block: "nearest" });
  }
  if (screen.kind === "history") {
    const newEntries = screen.entries.slice($("entries").children.length);
    $("entries").append(...newEntries.map((entry) => views.historyEntry(entry, () => dispatch("entryChosen", entry))));
    $("older").hidden = !screen.hasOlderEntries;
  }
  if (screen.summary && hasChanged("summary", JSON.stringify(screen.summary))) fill($("site-view"), views.site(screen.summary));
}

function loadViewer(rowName, dispatch) {
  if (!viewers.has(rowName)) {
    const viewer = viewerOf(rowName, (error) => dispatch("failed", error));
    viewer.loaded.catch(() => viewers.delete(rowName)); // The next presentation tries again.
    viewers.set(rowName, viewer);
  }
  return viewers.get(rowName);
}

/** Discards the viewers of all rows but `rows`, and loads the image of the last of them ahead. */
function preloadViewers(rows, dispatch) {
  for (const [rowName, viewer] of viewers) {
    if (rows.some((row) => row?.name === rowName)) continue;
    viewers.delete(rowName);
    viewer.discard();
  }
  const upcoming = rows.at(-1);
  if (hasChanged("upcoming", upcoming?.name) && upcoming?.image) loadViewer(upcoming.name, dispatch);
}
