// Turns the site's answers into elements.

import { h, textBlock, textElement, words } from "./dom.js";

const LONG_CELL_LENGTH = 80;

export const answerText = (label) => words(label ?? "can’t tell");
const percent = (share, digits = 0) => `${(100 * share).toFixed(digits)}%`;
const when = (seconds) => new Date(seconds * 1000).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
const joined = (parts, between) => parts.map((part, at) => [at > 0 && between, part]);
export const answered = (answers) =>
  joined(answers.map(({ who, label }) => [words(who), " answered “", answerText(label), "”"]), ", and ");

export function record({ fields, texts }) {
  const cells = Object.entries(fields).map(([name, value]) => h("div", { className: value.length > LONG_CELL_LENGTH ? "long" : "" },
    textElement("dt", name), textElement("dd", value || "–", { className: value ? "" : "missing" })));
  return [
    Object.entries(texts).map(([name, text]) =>
      [h("h2", {}, words(name)), textBlock(text || "–")]),
    cells.length > 0 && h("dl", {}, cells),
  ];
}

const KEPT = "Your labels are kept, and the next study starts from them.";
const RESUME = "The coordinator has the report up to then, and may resume it. If so, rows appear here again.";
const STATES = {
  "no-study": ["No study yet", "Rows appear here once the coordinator starts one."],
  "no-data": ["No rows to show", "The site’s file cannot be read for its last study. If the file is for the next study, rows appear here once that starts. Otherwise ask the operator: the site’s log has the cause.", KEPT],
  waiting: ["All caught up", "Your labels are saved. If the study asks for more, the rows appear here by themselves."],
  taken: ["Others have the open rows", "If one comes free, it appears here by itself."],
  silent: ["Nothing to label", KEPT],
  finished: ["The study has finished", KEPT, "The coordinator has the report."],
  stopped: ["The study was stopped", KEPT, RESUME],
  failed: ["The study has failed", KEPT, RESUME],
  lost: ["That row is no longer yours", "A colleague has taken it, or it has changed, while it was open here."],
};

export const notice = (heading, ...rest) => h("div", { className: "idle" },
  h("h2", {}, heading), rest.filter(Boolean).map((part) => h("p", {}, part)));

export const idle = (state, model, ...more) => notice(...STATES[state], ...more,
  state === "finished" && model && ["This site’s copy of the model is in ", h("code", {}, model), "."]);

export const silence = (since) => `The coordinator was last heard from on ${when(since)}. `
  + "The study may have been stopped, or be waiting for other sites.";

export const guide = ({ instructions, classes, descriptions }, start) => [
  h("h1", {}, "Instructions"),
  instructions && h("article", { className: "card" }, textBlock(instructions)),
  descriptions.some(Boolean) && h("dl", { className: "card classes" }, classes.map((name, at) =>
    h("div", {}, h("dt", {}, words(name)), textElement("dd", descriptions[at] ?? "–")))),
  h("button", { className: "primary", onclick: start }, "Go to the rows"),
];

function bar(size, direction, largest) {
  const [kind, sign] = [["against", "−"], ["neutral", ""], ["for", "+"]][direction + 1];
  const text = `${sign}${size.toFixed(3)}`;
  const fill = h("span", { className: `bar ${kind}`, role: "img", ariaLabel: text });
  fill.style.width = percent(size / (largest || 1));
  return h("td", { className: "track", title: text }, fill);
}

const heatMapSwitch = (flip) =>
  h("label", { className: "switch" },
    h("input", { type: "checkbox", id: "heat-map", onchange: (event) => flip(event.target.checked) }),
    "Heat map over the image", h("kbd", {}, "M"));

const legend = (...keys) =>
  h("p", { className: "legend" }, keys.map(([kind, text]) => h("span", { className: kind }, text)));

export function why({ reason, withheld, suggestion, probability, threshold, features, towards, map }, showMap) {
  if (withheld) return [h("p", {}, reason), h("p", { className: "soft" }, withheld)];
  const largest = Math.max(...features.map(([, amount]) => Math.abs(amount)));
  return [
    h("p", {}, reason),
    h("p", {}, "The model suggests ", h("strong", {}, words(suggestion)), ` (${percent(probability)}).`,
      typeof threshold === "number" && [" It predicts “", words(towards), `” from ${percent(threshold, 1).replace(".0", "")} up.`]),
    map && heatMapSwitch((isOn) => showMap(isOn ? map : null)),
    features.length > 0 && h("table", { className: "bars" }, features.map(([name, amount]) =>
      h("tr", {}, h("th", { scope: "row" }, words(name)), bar(Math.abs(amount), Math.sign(amount), largest)))),
    legend(["for", ["speaks for “", words(towards), "”"]], ["against", "speaks against it"]),
  ];
}

export const history = (entries, loadOlder) => [
  h("h1", {}, "History"),
  h("p", { className: "soft" }, entries.length ? "Choose a row to correct its label." : "There are no labels to show yet."),
  h("div", { id: "entries", className: "card entries", hidden: entries.length === 0 }),
  h("button", { id: "older", onclick: loadOlder }, "Older"),
];

export function historyEntry(entry, onclick) {
  const remark = entry.overruled ? ["The site’s file says “", words(entry.inFile), "”, and the study uses that."]
    : entry.disputed ? ["To settle: ", answered(entry.opinions), "."]
    : entry.opinions.length > 0 && ["Labelled twice: ", answered(entry.opinions), "."];
  return h("button", { className: "entry", onclick },
    h("strong", {}, entry.overruled ? h("s", {}, answerText(entry.label)) : answerText(entry.label)),
    h("span", { className: "summary" }, joined(entry.summary.map((part) => words(part)), " · ")),
    h("span", { className: "soft" }, words(entry.who), `, ${when(entry.at)}`),
    remark && h("span", { className: `remark ${entry.overruled || entry.disputed ? "problem" : "soft"}` }, remark));
}

function comparison({ name, features, maps }, titles) {
  const largest = Math.max(...features.flatMap(([, sides]) => sides.map(([size]) => size)));
  return h("article", { className: "card" }, h("h3", {}, words(name)),
    maps.length > 0 && h("div", { className: "maps" }, maps.map((src, at) =>
      h("figure", {},
        h("img", { src, className: "map", alt: `Where the model looks for ${name}` }),
        h("figcaption", {}, titles[at])))),
    features.length > 0 && h("table", { className: "bars" },
      h("tr", { className: "soft" }, h("td"), features[0][1].map((_, at) => h("th", { scope: "col" }, titles[at]))),
      features.map(([feature, sides]) =>
        h("tr", {}, h("th", { scope: "row" }, words(feature)), sides.map((side) => bar(...side, largest))))));
}

export function site(state) {
  const figure = (value, caption) =>
    h("div", { className: "card figure" }, h("strong", {}, value), h("span", {}, caption));
  const labelled = state.byClass.reduce((sum, [, count]) => sum + count, 0);
  const counts = [...state.byClass, ["can’t tell", state.skipped]];
  const { agreement, sharedRound } = state;
  const titles = [`This site, round ${state.round}`, `All sites${sharedRound ? `, round ${sharedRound}` : ""}`];
  return [
    h("h1", {}, "This site"),
    h("div", { className: "figures" },
      figure(`${state.round ?? 0} of ${state.rounds}`, "rounds done"),
      figure(labelled.toLocaleString(), "rows labelled here"),
      figure(state.waiting.toLocaleString(), "waiting"),
      state.accuracy === undefined
        ? figure("–", "accuracy: too few held-out labels")
        : figure(percent(state.accuracy, 1), `accuracy on ${state.test_rows} held-out rows`),
      typeof state.alone === "number"
        && figure(percent(state.alone, 1), "on the same rows, had this site trained alone"),
      agreement && figure(agreement.kappa?.toFixed(2) ?? "–",
        `Cohen’s kappa: ${agreement.same} of ${agreement.rows} rows labelled twice agree`)),
    h("p", { className: "soft" },
      joined(counts.map(([name, count]) => [`${count} × “`, words(name), "”"]), ", "),
      `. The site’s file has ${state.rows.toLocaleString()} rows, of which ${state.inFile.toLocaleString()} came labelled.`),
    state.explanations.length > 0 && [
      h("h2", { className: "part" }, "What the model relies on"),
      state.explanations[0].maps.length > 0
        && h("p", { className: "soft" }, "Each map lies over the mean of all sites’ images."),
      legend(["for", "more speaks for the class"], ["against", "against it"], ["neutral", "depends on the value"]),
      h("div", { className: "comparisons" }, state.explanations.map((each) => comparison(each, titles))),
    ],
  ];
}
