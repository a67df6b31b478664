// A scan at its full size, with zoom, pan and window, by mouse, keys and touch.

import { request } from "./api.js";
import { h } from "./dom.js";

const ZOOM_STEP = 1.5;
const PAN_STEP = 60;
const MOST_MAGNIFIED = 16;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

export function viewerOf(row, onError) {
  const image = h("img", { alt: "The image to label", draggable: false });
  const canvas = h("canvas", { hidden: true });
  const stage = h("div", { className: "stage" }, image, canvas);
  const frame = h("div", { className: "frame" }, stage);
  const view = zoomable(frame, stage, image);
  const levels = windowing(row, image, canvas, onError);
  const button = (text, title, onclick) => h("button", { title, ariaLabel: text.length > 1 ? null : title, onclick }, text);

  function reset() {
    view.zoom(0);
    levels.reset();
  }

  const pointers = new Map();
  frame.onpointerdown = (event) => {
    frame.setPointerCapture(event.pointerId);
    pointers.set(event.pointerId, event);
  };
  frame.onpointerup = frame.onpointercancel = (event) => pointers.delete(event.pointerId);
  frame.onpointermove = (event) => {
    const before = pointers.get(event.pointerId);
    if (!before) return;
    pointers.set(event.pointerId, event);
    const [right, down] = [event.x - before.x, event.y - before.y];
    const other = [...pointers.values()].find((each) => each !== event);
    const gap = (from) => Math.hypot(from.x - other.x, from.y - other.y) || 1;
    if (other) view.zoom(gap(event) / gap(before), other);
    else if (event.shiftKey || event.buttons === 2) levels.move(right / 20, down / 20);
    else view.pan(right, down);
  };
  frame.oncontextmenu = () => false;
  frame.addEventListener("wheel", (event) => {
    event.preventDefault();
    view.zoom(ZOOM_STEP ** clamp(-event.deltaY / 100, -1, 1), event);
  }, { passive: false });

  return {
    element: h("figure", { className: "viewer" }, frame, h("div", { className: "tools" },
      button("−", "Zoom out", () => view.zoom(1 / ZOOM_STEP)),
      button("+", "Zoom in", () => view.zoom(ZOOM_STEP)),
      button("1:1", "Full size", view.fullSize),
      button("Reset", "Home", reset),
      levels.element)),

    loaded: request(`rows/${row}/image`).then(async (response) => {
      image.src = URL.createObjectURL(await response.blob());
      await image.decode();
    }),

    discard: () => URL.revokeObjectURL(image.src),

    overlay(src) {
      stage.querySelector(".overlay")?.remove();
      if (src) stage.append(h("img", { src, className: "overlay", alt: "Its heat map", draggable: false }));
    },

    takeKey({ key, shiftKey }) {
      const [right, down] = ARROWS[key] ?? [];
      if (key === "+" || key === "=") view.zoom(ZOOM_STEP);
      else if (key === "-") view.zoom(1 / ZOOM_STEP);
      else if (key === "Home") reset();
      else if (key in ARROWS && shiftKey) levels.move(right, down);
      else if (key in ARROWS && view.isZoomed()) view.pan(-right * PAN_STEP, -down * PAN_STEP);
      else return false;
      return true;
    },
  };
}

function zoomable(frame, stage, image) {
  let [scale, x, y] = [1, 0, 0]; // from the image that fits its frame, about their centre
  const fit = () => Math.min(frame.clientWidth / image.naturalWidth, frame.clientHeight / image.naturalHeight);

  function pan(right, down) {
    const reach = (side, room) => Math.max(0, side * fit() * scale - room) / 2;
    const [across, along] = [reach(image.naturalWidth, frame.clientWidth), reach(image.naturalHeight, frame.clientHeight)];
    [x, y] = [clamp(x + right, -across, across), clamp(y + down, -along, along)];
    stage.style.transform = `translate(${x}px, ${y}px) scale(${scale})`;
    frame.classList.toggle("zoomed", scale > 1);
  }

  function resize(to, about) {
    if (!image.naturalWidth) return;
    const box = frame.getBoundingClientRect();
    const [left, top] = about ? [about.x - box.x - box.width / 2, about.y - box.y - box.height / 2] : [0, 0];
    const growth = to / scale - 1;
    scale = to;
    pan((x - left) * growth, (y - top) * growth);
  }

  return {
    pan,
    zoom: (factor, about) => resize(clamp(scale * factor, 1, Math.max(MOST_MAGNIFIED / fit(), 4)), about),
    fullSize: () => resize(1 / fit()),
    isZoomed: () => scale > 1,
  };
}

// In the units of the image as it first shows, where black is 0 and white 255. A deep scan has
// values between and beyond those, which are fetched only when the window is first used.
function windowing(row, image, canvas, onError) {
  const slider = (min, max) => h("input", { type: "range", min, max, step: "any", oninput: paint });
  const [level, width] = [slider(0, 255), slider(-2, 9)]; // the width as a power of two
  const element = h("details", { className: "window", ontoggle: () => element.open && load() },
    h("summary", {}, "Window"), h("label", {}, "Level", level), h("label", {}, "Width", width));
  let loading, values, pixels, isDue;

  const load = () => loading ??= request(`rows/${row}/depth`).then(async (response) => {
    const deep = new Float32Array(await response.arrayBuffer());
    const context = Object.assign(canvas, { width: image.naturalWidth, height: image.naturalHeight }).getContext("2d");
    context.drawImage(image, 0, 0);
    pixels = context.getImageData(0, 0, canvas.width, canvas.height);
    values = deep.length ? deep : pixels.data.slice();
    level.min = deep.reduce((least, value) => Math.min(least, value), 0);
    level.max = deep.reduce((most, value) => Math.max(most, value), 255);
    width.max = Math.log2(level.max - level.min) + 1;
  }).catch((error) => {
    loading = null;
    onError(error);
  });

  async function paint() {
    if (isDue) return;
    isDue = true;
    await load();
    await new Promise(requestAnimationFrame);
    isDue = false;
    if (!values) return;
    const [{ data }, gain] = [pixels, 255 / 2 ** width.value];
    const [black, shift] = [level.value - 2 ** width.value / 2, values.length < data.length ? 2 : 0];
    for (let at = 0; at < data.length; at++) if (at % 4 < 3) data[at] = (values[at >> shift] - black) * gain;
    canvas.getContext("2d").putImageData(pixels, 0, 0);
    canvas.hidden = false;
  }

  function reset() {
    [level.value, width.value, canvas.hidden] = [127.5, Math.log2(255), true];
  }

  async function move(wider, darker) {
    element.open = true;
    await load();
    width.value = width.valueAsNumber + wider / 4;
    level.value = level.valueAsNumber + darker * 2 ** width.value / 10;
    paint();
  }

  reset();
  return { element, reset, move };
}
