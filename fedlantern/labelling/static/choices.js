// The classes as buttons. A few have a key each; many are found by typing, and confirmed by Enter.

import { $, fill, h, textElement, words } from "./dom.js";

const KEYS = [..."1234567890abcdefgjkn"]; // without the page's own letters

const folded = (text) => text.normalize("NFKD").toLowerCase().replace(/\p{M}/gu, "")
  .replace(/[٠-٩۰-۹]/g, (digit) => digit.codePointAt(0) % 16).replace(/[\s_]+/g, " ").trim();

// A digit is its own key. Any other number must be typed whole, or 12 would be taken for 1.
function keysFor(classes) {
  const isDigit = (name) => /^\d$/.test(name);
  const isNumber = (name) => /^[-+]?[\d.,]+$/.test(folded(name));
  if (classes.length > KEYS.length || classes.some((name) => isNumber(name) && !isDigit(name))) return null;
  const free = KEYS.filter((key) => classes.some(isDigit) ? !isDigit(key) : true);
  const keys = classes.map((name) => isDigit(name) ? name : free.shift());
  return keys.includes(undefined) ? null : keys;
}

function matching(classes, text) {
  const wanted = folded(text);
  const tests = [
    (name) => name === wanted,
    (name) => name.startsWith(wanted),
    (name) => wanted.split(" ").every((part) => ` ${name}`.includes(` ${part}`)),
    (name) => wanted.split(" ").every((part) => name.includes(part)),
  ];
  return [...new Set(tests.flatMap((test) => classes.filter((name) => test(folded(name)))))];
}

class Choices {
  buttons = [];
  isSearched = false; // whether classes are typed, and have no key of their own
  takesLetters = false; // whether letters go to the search, so that shortcuts need Alt
  #classes = [];
  #keys = null;
  #matches = [];
  #selectedIndex = 0;
  #shownDraft = null;

  setClasses(classes, descriptions) {
    const keys = keysFor(classes);
    [this.#classes, this.#keys, this.#shownDraft] = [classes, keys, null];
    this.isSearched = !keys;
    this.takesLetters = !keys && classes.some((name) => /\p{L}/u.test(name));
    this.buttons = classes.map((name, index) => h("button", { value: name, title: descriptions[index] ?? "" },
      keys && keys[index] !== name && h("kbd", {}, keys[index]),
      h("span", {}, words(name), descriptions[index] && textElement("small", descriptions[index]))));
    $("finder").hidden = !this.isSearched;
    document.body.classList.toggle("with-alt", this.takesLetters);
  }

  /** Lists the classes that match the search box. The box is emptied if `draft` is null. */
  showDraft(draft) {
    if (!draft) $("search").value = "";
    const [text, isStale] = [$("search").value, Boolean(draft?.isStale)];
    if (this.#shownDraft?.text === text && this.#shownDraft.isStale === isStale) return;
    this.#shownDraft = { text, isStale };
    const isFiltered = !isStale && folded(text) !== "";
    this.#matches = isFiltered ? matching(this.#classes, text) : [];
    $("search").classList.toggle("stale", isStale);
    fill($("answers"), (isFiltered ? this.#matches : this.#classes).map((name) => this.#getButton(name)));
    this.#select(0);
  }

  getSelectedClass = () => this.#matches[this.#selectedIndex];

  getClassForKey = (key) => this.#classes[this.#keys?.indexOf(key)];

  moveSelection = (step) => this.#select(this.#selectedIndex + step);

  beginsSearch = (key) => this.isSearched && (/^\p{N}$/u.test(key)
    || (this.takesLetters && /^(\p{L}|Dead|Process)$/u.test(key))
    || (key.length === 1 && this.#classes.some((name) => name.startsWith(key))));

  #getButton = (name) => this.buttons[this.#classes.indexOf(name)];

  #select(index) {
    this.#selectedIndex = Math.max(0, Math.min(index, this.#matches.length - 1));
    const selected = this.#getButton(this.getSelectedClass());
    for (const button of this.buttons) button.classList.toggle("chosen", button === selected);
    $("answers").scrollTop = selected?.offsetTop ?? 0;
    fill($("found"), this.#shownDraft.isStale ? "Typed before this row was ready. Enter or Escape clears it."
      : selected ? h("span", {}, "Enter answers ", h("strong", {}, words(selected.value)), selected.title && [": ", words(selected.title)])
      : this.#shownDraft.text && "No class matches.");
  }
}

export const choices = new Choices();
