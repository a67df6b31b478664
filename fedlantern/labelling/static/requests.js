// The state machine's requests to the site. Each resolves to the `[event, result]` to dispatch.

import { api } from "./api.js";
import * as views from "./views.js";

const RETRY_MS = 1000;

const fetchQueue = (who, row, lease = true) => api("next", { who, row, lease });

export async function pollSite({ annotator, screen }) {
  const queue = await fetchQueue(annotator, screen.row?.name, screen.kind === "queue");
  return ["polled", { queue, summary: screen.kind === "site" && await api("site") }];
}

export async function loadScreen(kind, { annotator, lastRowName }) {
  if (kind === "queue") return ["screenLoaded", { queue: await fetchQueue(annotator, lastRowName) }];
  if (kind === "site") return ["screenLoaded", { kind, summary: await api("site") }];
  if (kind === "history") return ["screenLoaded", { kind, ...await fetchHistory(annotator, []) }];
  return ["screenLoaded", { kind }];
}

async function fetchHistory(who, loadedEntries) {
  const { entries, more } = await api(`history?${new URLSearchParams({ who, skip: loadedEntries.length })}`);
  return { entries: [...loadedEntries, ...entries], hasOlderEntries: more };
}

export const loadHistory = async (who, loadedEntries) => ["screenExtended", await fetchHistory(who, loadedEntries)];

export const loadSuggestion = async (row) => ["screenExtended", { suggestion: await api(`rows/${row.name}/why`) }];

export async function loadCorrection(entry) {
  if (entry.inFile) throw new Error("This row has a label in the site’s file. Only the operator can change that.");
  const outcome = { content: "Choose the right answer, or press Escape to leave it." };
  return ["screenLoaded", { kind: "correction", entry, row: await api(`rows/${entry.row}`), outcome }];
}

/** Stores `label` for the row of the screen `origin`. A null `label` is "can't tell". */
export async function saveAnswer(origin, label, who, dispatch) {
  const { row, entry } = origin;
  const change = { row: row.name, second: row.second, who, label, seen: entry?.at };
  const isApplied = (stored) => stored !== null && stored.at !== change.seen && stored.label === label;
  const { event, queue, at, error } = await sendChange("label", change, isApplied, dispatch);
  if (error) return [event, { queue, origin, outcome: describeError(error) }];
  const before = entry && { label: entry.label, who: entry.who, at: entry.at };
  const content = [entry ? "Corrected to: " : "Saved: ", views.answerText(label)];
  return [event, { queue, outcome: { content }, undoStep: { row: row.name, second: row.second, who, seen: at, before } }];
}

/** Reverts the answer that `undoneStep`, from `saveAnswer`, describes. */
export async function undoAnswer(undoneStep, origin, dispatch) {
  const isApplied = (stored) => stored?.at !== undoneStep.seen;
  const { event, queue, error } = await sendChange("undo", undoneStep, isApplied, dispatch);
  if (error) return [event, { queue, origin, undoneStep, outcome: describeError(error) }];
  const content = undoneStep.before ? ["Back to: ", views.answered([undoneStep.before])]
    : queue.row?.name === undoneStep.row ? "Undone. Here is that row again." : "Undone.";
  return [event, { queue, undoneStep, outcome: { content } }];
}

const describeError = (error) => ({ content: error.message, isProblem: true });

/**
 * Posts `change` to `path`, and resolves only once its result is known. After any error but a
 * conflict the change may have been stored, so `isApplied` judges by the annotator's stored answer.
 */
async function sendChange(path, change, isApplied, dispatch) {
  const retryUntilAnswered = async (send, status) => {
    for (;;) {
      try {
        return await send();
      } catch (error) {
        dispatch("changeDelayed", `${error.message} ${status}`);
        await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
      }
    }
  };
  const awaitQueue = (status) => retryUntilAnswered(() => fetchQueue(change.who, change.row), status);

  try {
    const queue = await api(path, change);
    return { event: "changeApplied", queue, at: queue.at };
  } catch (error) {
    if (error.conflict) return { event: "changeRefused", error, queue: await awaitQueue(error.message) };
    const stored = await retryUntilAnswered(() => api("stored-answer", change), "Whether your last press was saved is not yet known.");
    if (isApplied(stored)) return { event: "changeApplied", at: stored?.at, queue: await awaitQueue("Your last press was saved.") };
    return { event: "changeFailed", error: error.isUnreachable ? new Error("The connection failed, and your last press was not saved.") : error };
  }
}
