// The page's state machine. Every event goes through `dispatch`, which runs the event's transition
// and then renders the state. render.js only reads the state, and input.js only dispatches events.
//
// A label is stored only for the row that it was given for, by three invariants:
//
// 1. Input is bound to a screen. A screen is one presentation of a row, and a row that returns gets
//    a new one. A typed class belongs to the screen on which its first character was typed.
// 2. A screen takes input only once it has settled:  loading --painted--> new --settled--> seen.
//    Input during `new` was meant for the previous screen, so it restarts the settling time.
// 3. One request is pending at a time. Input during it is rejected, and never queued.

import { listenForInput } from "./input.js";
import { render } from "./render.js";
import * as requests from "./requests.js";

const SETTLE_MS = 300;
const UNEXPECTED_SETTLE_MS = 1500; // for a row that the annotator did not ask for
const SLOW_REQUEST_MS = 150;
const POLL_MS = 1500;
const SITE_VIEW_POLL_MS = 5000;

/**
 * @typedef {object} Screen
 * @property {"queue" | "correction" | "lost" | "history" | "site" | "guide"} kind
 * @property {"loading" | "new" | "seen"} phase
 * @property {number} settleMs How long the phase `new` lasts without input.
 * @property {object} [row] The row to label: only on `correction`, and on `queue` unless it is empty.
 */

const state = {
  annotator: "",
  queue: { state: "no-study" }, // the site's latest description of the queue and the study
  screen: createScreen("queue"),
  draft: null, // { screen }: the class search in progress; `screen` is null if none had settled
  request: null, // { text, isSlow }: the pending request
  poll: null, // the identity of the poll whose reply is awaited
  isCoolingDown: false, // true for SETTLE_MS after a save, since a slow save invites a second press
  isLeaseConfirmed: false, // whether the site has confirmed the row since a failure or a tab switch
  lastRowName: null, // the queue row to ask for, on return to the queue
  undoStack: [],
  outcome: null, // { content, isProblem }: the result of the last request
  rejection: null, // why the last input was rejected
  outage: null, // the error message of the last poll
};

const transitions = {
  // The annotator's input

  answered(label) {
    const { screen, queue, annotator } = state;
    if (!screen.row || (screen.imageError && label !== null) || rejectUnlessReady()) return;
    startRequest("Saving…", requests.saveAnswer(screen, label, annotator, dispatch));
    // The next row shows during the save, so that a slow disk costs no reading time.
    if (screen.kind === "queue" && queue.upcoming) showScreen("queue", { row: queue.upcoming, isPreview: true });
  },

  typed(text) {
    restartSettling();
    const screen = state.screen.phase === "seen" ? state.screen : null;
    state.draft = text ? state.draft ?? { screen } : null;
  },

  /** Enter ends the draft even if its `label` is rejected, or it would prefix the next class. */
  submitted(label) {
    const isStale = state.draft.screen !== state.screen;
    if (!isStale && label === undefined) return; // No class matches, and so no longer text would.
    state.draft = null;
    if (isStale) reject("you began to type before this row was ready.");
    else transitions.answered(label);
  },

  undoRequested() {
    const step = findUndoStep();
    if (!step || !isLabelling() || rejectUnlessReady()) return;
    startRequest("Saving…", requests.undoAnswer(step, state.screen, dispatch));
  },

  navigated(kind) {
    if (rejectIfPending() || (kind === "queue" && state.screen.kind === "queue")) return;
    startRequest("Loading…", requests.loadScreen(kind, state));
  },

  entryChosen(entry) {
    if (!rejectIfPending()) startRequest("Loading…", requests.loadCorrection(entry));
  },

  olderEntriesRequested() {
    if (!rejectIfPending()) startRequest("Loading…", requests.loadHistory(state.annotator, state.screen.entries));
  },

  suggestionToggled() {
    const { screen } = state;
    if (!screen.row || screen.imageError || rejectIfPending()) return;
    if (screen.suggestion) screen.suggestion = null;
    else startRequest("Asking the model…", requests.loadSuggestion(screen.row));
  },

  renamed(name) {
    state.annotator = name;
    localStorage.setItem("who", name);
    startPoll();
  },

  // The site's replies

  /** A save or an undo was applied. */
  changeApplied({ queue, outcome, undoStep, undoneStep }) {
    endChange(outcome, undoneStep);
    if (undoStep) state.undoStack.push(undoStep);
    adoptQueue(queue, () => showQueue({ isExpected: !state.screen.isPreview }));
  },

  /** The row was no longer as the annotator saw it, so the change can never be applied. */
  changeRefused({ queue, outcome, undoneStep }) {
    endChange(outcome, undoneStep);
    adoptQueue(queue, () => showQueue({ isExpected: false }));
  },

  /** The change was not applied, so the row of the screen on which it was made, `origin`, returns. */
  changeFailed({ outcome, origin }) {
    endChange(outcome);
    if (state.screen.isPreview) showScreen("queue", { row: origin.row, isReturned: true, settleMs: UNEXPECTED_SETTLE_MS });
  },

  /** The site has yet to say what became of a change, or which row is next. */
  changeDelayed(text) {
    Object.assign(state.request, { text, isSlow: true, isProblem: true });
  },

  screenLoaded({ kind, queue, outcome, ...content }) {
    state.outcome = outcome;
    if (queue) adoptQueue(queue, () => showQueue({ isExpected: true }));
    else showScreen(kind, content);
  },

  screenExtended(content) {
    Object.assign(state.screen, content);
  },

  failed(error) {
    state.outcome = { content: error.message, isProblem: true };
  },

  polled({ queue, summary }) {
    const { screen } = state;
    const isFirstReply = !state.queue.site;
    if (state.outage && !state.outcome?.isProblem) Object.assign(state, { outcome: { content: "The site is back." }, rejection: null });
    state.outage = null;
    if (summary) screen.summary = summary;
    adoptQueue(queue, () => {
      const isStudyOpen = ["row", "taken", "waiting"].includes(queue.state);
      const isRowLost = screen.row && screen.row.name !== queue.row?.name;
      if (screen.kind === "queue" && isRowLost && isStudyOpen) showScreen("lost");
      else if (screen.kind === "queue" || (screen.kind === "lost" && !isStudyOpen)) showQueue({ isExpected: isFirstReply });
    });
  },

  pollFailed(error) {
    state.outage = error.message;
    state.isLeaseConfirmed = false;
  },

  // The browser and the timers

  painted(screen, imageError) {
    if (screen !== state.screen) return;
    Object.assign(screen, { phase: "new", imageError });
    restartSettling();
  },

  settled() {
    if (state.screen.phase === "new") state.screen.phase = "seen";
  },

  cooledDown() {
    state.isCoolingDown = false;
  },

  requestSlowed() {
    if (state.request) state.request.isSlow = true;
  },

  visibilityChanged() {
    state.isLeaseConfirmed = false;
    startPoll();
  },

  pollDue: startPoll,
};

function dispatch(event, ...parameters) {
  transitions[event](...parameters);
  render(state, { isReady: findObstacle() === null, canUndo: findUndoStep() !== undefined }, dispatch);
}

// Guards

const isLabelling = () => ["queue", "correction", "lost"].includes(state.screen.kind);
const findUndoStep = () => state.undoStack.findLast((step) => step.who === state.annotator);

/** Why the screen takes no answer or undo now, or null if it does. */
function findObstacle() {
  if (state.request) return ""; // The message already names the request.
  if (state.screen.phase !== "seen" || state.isCoolingDown) return "it came too soon after the row appeared.";
  return state.isLeaseConfirmed ? null : "the site had yet to confirm this row.";
}

function reject(reason) {
  state.rejection = `That press was not taken${reason ? `: ${reason}` : "."}`;
  restartSettling();
  return true;
}

const rejectIfPending = () => state.request !== null && reject("");
const rejectUnlessReady = () => findObstacle() !== null && reject(findObstacle());

// Screens

function createScreen(kind, content) {
  return { kind, phase: "loading", settleMs: SETTLE_MS, ...content };
}

function showScreen(kind, content) {
  state.screen = createScreen(kind, content);
}

/** Shows the queue's row. A screen that already shows it stays, with its draft. */
function showQueue({ isExpected }) {
  const { screen, queue: { row } } = state;
  const describeRow = (each) => JSON.stringify(each ? [each.name, each.fields, each.texts] : null);
  if (screen.kind === "queue" && describeRow(screen.row) === describeRow(row)) Object.assign(screen, { row, isPreview: false });
  else showScreen("queue", { row, settleMs: isExpected || !row ? SETTLE_MS : UNEXPECTED_SETTLE_MS });
}

/** Takes the site's `queue`, calls `updateScreen`, and then applies any change in the study. */
function adoptQueue(queue, updateScreen) {
  const previousClasses = state.queue.classes;
  state.queue = queue;
  state.isLeaseConfirmed = !document.hidden;
  state.lastRowName = queue.row?.name ?? state.lastRowName;
  updateScreen();
  const { kind, row, entry } = state.screen;
  const guide = JSON.stringify([queue.instructions, queue.classes, queue.descriptions]);
  if ((queue.instructions || queue.descriptions?.some(Boolean)) && localStorage.getItem("guide") !== guide) {
    localStorage.setItem("guide", guide);
    showScreen("guide");
  } else if (row && previousClasses && JSON.stringify(previousClasses) !== JSON.stringify(queue.classes)) {
    showScreen(kind, { row, entry, settleMs: UNEXPECTED_SETTLE_MS }); // The keys now mean other classes.
  }
}

function restartSettling() {
  if (state.screen.phase === "new") setTimer("settled", state.screen.settleMs);
}

// Effects

function endChange(outcome, undoneStep) {
  Object.assign(state, { outcome, isCoolingDown: true, isLeaseConfirmed: false });
  state.undoStack = state.undoStack.filter((step) => step !== undoneStep);
  setTimer("cooledDown", SETTLE_MS);
}

const timers = new Map();

/** Dispatches `event` after `delayMs`, in place of any earlier timer for that event. */
function setTimer(event, delayMs) {
  clearTimeout(timers.get(event));
  timers.set(event, setTimeout(dispatch, delayMs, event));
}

/** Dispatches the `[event, result]` that `promise` resolves to, or `failed` with its error. */
async function startRequest(text, promise) {
  Object.assign(state, { request: { text }, poll: null, draft: null, outcome: null, rejection: null });
  setTimer("requestSlowed", SLOW_REQUEST_MS);
  const [event, result] = await promise.catch((error) => ["failed", error]);
  Object.assign(state, { request: null, rejection: null });
  setTimer("pollDue", result.queue ? POLL_MS : 0);
  dispatch(event, result);
}

/** Renews the lease on the row if the queue is on screen, and releases it otherwise. */
async function startPoll() {
  const poll = (state.poll = Symbol("poll"));
  if (state.request || document.hidden || !state.annotator) return;
  const [event, result] = await requests.pollSite(state).catch((error) => ["pollFailed", error]);
  if (state.poll !== poll) return; // A later request has made this reply stale.
  setTimer("pollDue", state.screen.kind === "site" ? SITE_VIEW_POLL_MS : POLL_MS);
  dispatch(event, result);
}

listenForInput(state, dispatch);
