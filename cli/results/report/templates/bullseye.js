// The bull's-eyes: base outside, anterior on top and the septum on the left.

const BULLSEYE_RADIUS = 100;
const ROOMY_BAND = 0.27; // of the radius; in a narrower band, a number runs along the ring

/** The point at a share of the radius, and at an angle anticlockwise from the top. */
function polar(radius, angleDeg) {
  const angle = (angleDeg * Math.PI) / 180;
  return [-BULLSEYE_RADIUS * radius * Math.sin(angle), -BULLSEYE_RADIUS * radius * Math.cos(angle)];
}

function wedgePath([inner, outer, startDeg, stopDeg]) {
  const arc = (radius, sweep, endDeg) =>
    `A ${BULLSEYE_RADIUS * radius} ${BULLSEYE_RADIUS * radius} 0 0 ${sweep} ${polar(radius, endDeg)}`;
  return `M ${polar(outer, startDeg)} ${arc(outer, 0, stopDeg)} L ${polar(inner, stopDeg)} ${arc(inner, 1, startDeg)} Z`;
}

function drawBullseye(figure, number) {
  const data = dataOf(figure);
  const scale = new ColourScale(data);
  const svg = figure.querySelector("svg");
  const id = `hatch-${number}`;
  const hatch = add(svg, "pattern", { id, width: 4, height: 4, patternUnits: "userSpaceOnUse", patternTransform: "rotate(45)" });
  add(hatch, "rect", { width: 1, height: 4 });
  for (const { wedge, value, name, text } of data.segments) {
    const path = add(svg, "path", { d: wedgePath(wedge), fill: value === null ? `url(#${id})` : scale.css(scale.share(value)) });
    if (name) add(path, "title", {}, `${name}: ${text ?? "no value"}`);
  }
  for (const radius of new Set(data.borders.flat())) add(svg, "circle", { r: BULLSEYE_RADIUS * radius });
  const known = data.segments.filter(({ value }) => value !== null);
  for (const { wedge: [inner, outer, startDeg, stopDeg], value, text } of known) {
    const angleDeg = (startDeg + stopDeg) / 2;
    const [x, y] = polar((inner + outer) / 2, angleDeg);
    const turnDeg = outer - inner > ROOMY_BAND && text.length < 5 ? 0 : 90 - ((angleDeg + 90) % 180);
    const [red, green, blue] = scale.rgb(scale.share(value));
    const isBright = 0.3 * red + 0.59 * green + 0.11 * blue > 125;
    add(svg, "text", { transform: `translate(${x} ${y}) rotate(${turnDeg})`, fill: isBright ? "#000" : "#fff" }, text);
  }
  ["anterior", "lateral", "inferior", "septal"].forEach((side, n) => {
    const turn = n === 2 ? 0 : 90 * n;
    add(svg, "text", { class: "side", y: n === 2 ? 108 : -108, transform: `rotate(${turn})` }, side);
  });
  scale.drawBar(figure.querySelector(".colour-bar"), known.map(({ value }) => value));
}

document.querySelectorAll(".bullseye").forEach(drawBullseye);
