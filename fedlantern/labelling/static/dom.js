// Strings only ever become text nodes.

export function fill(element, ...children) {
  element.replaceChildren(...children.flat(Infinity).filter((child) => child || child === 0));
  return element;
}

export const h = (tag, properties = {}, ...children) =>
  fill(Object.assign(document.createElement(tag), properties), children);

export const $ = (id) => document.getElementById(id);

const RIGHT_TO_LEFT_LETTER = /[\p{sc=Arabic}\p{sc=Hebrew}\p{sc=Syriac}\p{sc=Thaana}\p{sc=Nko}\p{sc=Adlam}]/u;

// By the majority of the words. `dir="auto"` goes by the first letter, which may begin a drug's name.
function detectDirection(text) {
  const textWords = text.match(/[\p{L}\p{M}]+/gu) ?? [];
  const rightToLeftCount = textWords.filter((word) => RIGHT_TO_LEFT_LETTER.test(word)).length;
  return 2 * rightToLeftCount > textWords.length ? "rtl" : 2 * rightToLeftCount < textWords.length ? "ltr" : "auto";
}

/** An element that holds a user's `text`, in that text's direction. */
export const textElement = (tag, text, properties) => h(tag, { dir: detectDirection(text), ...properties }, text);

// A user's words, which keep their direction and do not upset the sentence around them.
export const words = (text = "") => textElement("bdi", text);

/** A long `text`, each line of which has its own direction. */
export const textBlock = (text) =>
  h("p", { className: "text", dir: detectDirection(text) }, text.split(/(\n)/).map((line) => line.trim() ? words(line) : line));
