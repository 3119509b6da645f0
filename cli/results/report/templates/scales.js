// What all figures share: their data, numbers as text, ticks and colour bars.

const dataOf = (element) => JSON.parse(element.dataset.json);
const clamp = (value, low, high) => Math.min(Math.max(value, low), high);
const percent = (share) => `${100 * share}%`;
const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

/** A number with four significant digits, or with all those before its point. */
const written = (value) => String(Math.abs(value) >= 1000 ? Math.round(value) : Number(value.toPrecision(4)));

/** Append an element, which is SVG if its parent is. Text is only ever set as text. */
function add(parent, tag, attributes = {}, text = "") {
  const namespace = tag === "svg" ? "http://www.w3.org/2000/svg" : parent.namespaceURI;
  const element = document.createElementNS(namespace, tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.textContent = text;
  return parent.appendChild(element);
}

/** Round values from `low` to `high`, in at most `most` steps of 1, 2 or 5 times a power of ten. */
function ticks(low, high, most = 6, leastStep = 0) {
  const least = Math.max((high - low) / most, leastStep);
  const power = 10 ** Math.floor(Math.log10(least));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= least * (1 - 1e-9));
  const first = Math.ceil(low / step - 1e-9);
  const last = Math.floor(high / step + 1e-9);
  return Array.from({ length: last - first + 1 }, (_, n) => Number(((first + n) * step).toPrecision(12)));
}

/** A palette of 256 colours, spread over a window. */
class ColourScale {
  constructor({ palette, low, high }) {
    Object.assign(this, { colours: bytesOf(palette), low, high });
  }

  share(value) {
    return (value - this.low) / (this.high - this.low);
  }

  /** The [red, green, blue] at a share of the window. */
  rgb(share) {
    const start = 3 * Math.round(255 * clamp(share, 0, 1));
    return this.colours.subarray(start, start + 3);
  }

  css(share) {
    return `rgb(${this.rgb(share).join()})`;
  }

  /** Draw the colour bar. An end is pointed if some of `values` lie beyond it, and the key says how many. */
  drawBar(element, values) {
    element.replaceChildren();
    const stops = Array.from({ length: 33 }, (_, n) => this.css(n / 32));
    const ramp = add(element, "div", { class: "ramp", style: `background: linear-gradient(to right, ${stops})` });
    for (const tick of ticks(this.low, this.high, element.closest(".abreast") ? 4.4 : 7)) {
      add(ramp, "span", { class: "tick", style: `left: ${percent(this.share(tick))}` }, tick);
    }
    const key = add(element, "div", { class: "key" });
    add(key, "span", { class: "no-value" }, "no value");
    const beyond = { below: values.filter((value) => value < this.low), above: values.filter((value) => value > this.high) };
    for (const [end, clipped] of Object.entries(beyond)) {
      if (!clipped.length) continue;
      const share = clipped.length / values.length;
      add(ramp, "i", { class: end });
      add(key, "span", { class: end }, `${share < 0.01 ? "<1" : Math.round(100 * share)}% ${end}`);
    }
  }
}
