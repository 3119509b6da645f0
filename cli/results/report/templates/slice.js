// Joins the figures of each slice to its controls: they share one camera, one probe and one frame.

const LONG_STEP_PX = 5;

/** All maps are read at one place: under the pointer, or else where the reader left it. They share regions too. */
function startMaps(section, maps, start) {
  const control = (name) => section.querySelector(`[name=${name}]`);
  const regions = new Regions(section, maps);
  const radius = () => clamp(control("radius").valueAsNumber || 0, 0, control("radius").max);
  let kept = start;
  const read = (place) => maps.forEach((map) => map.probe(place ?? kept, radius()));
  const trace = (corners, isDone) => {
    if (!isDone) return maps.forEach((map) => map.trace(corners));
    regions.keep({ corners });
    read(kept);
  };
  control("keep").onclick = () => regions.keep({ place: kept, radius: radius() });
  control("radius").oninput = () => read(kept);
  control("drawing").onchange = ({ target }) => maps.forEach(({ view }) => (view.onTrace = target.checked ? trace : null));
  control("clipping").onchange = ({ target }) => {
    for (const map of maps) Object.assign(map, { marksClipping: target.checked }).paint();
  };
  for (const { view } of maps) {
    view.onHover = read;
    view.onPick = (place) => read((kept = place));
    view.onStep = (way, withShift) => view.onPick(view.stepped(kept, way.map((step) => step * (withShift ? LONG_STEP_PX : 1))));
    view.element.addEventListener("keydown", ({ key }) => key === "Enter" && control("keep").onclick());
  }
  read(kept);
}

/** Copy a figure's own contours, names and orientation marks onto it or, if it has their pixels, those of its slice. */
function addOverlays(section, { figure, view }, shape) {
  const isAlike = view.rows === shape?.[0] && view.columns === shape?.[1];
  const template = figure.querySelector("template") ?? (isAlike ? section.querySelector(":scope > template") : null);
  for (const part of template?.content.children ?? []) {
    const parent = part.matches(".orientation") ? view.element : part.matches(".names") ? view.plane : view.sheet;
    parent.append(part.cloneNode(true));
  }
}

/** Each switch sets a class of the slice. The maps and the cines have their own, which agree. */
function joinSwitches(section) {
  for (const box of section.querySelectorAll("[type=checkbox]")) {
    box.addEventListener("change", () => {
      section.classList.toggle(`with-${box.name}`, box.checked);
      for (const twin of section.querySelectorAll(`[name=${box.name}]`)) twin.checked = box.checked;
    });
  }
}

function startSlice(section, charts) {
  const all = (selector) => [...section.querySelectorAll(selector)];
  if (!all(".view").length) return;
  const state = dataOf(section);
  const camera = new Camera(all("[name=zoom]"));
  const maps = all(".map").map((figure) => new MapFigure(figure, camera));
  const cines = all(".cine").map((figure) => new CineFigure(figure, camera));
  for (const each of [...maps, ...cines]) addOverlays(section, each, state.shape);
  joinSwitches(section);
  if (maps.length) startMaps(section, maps, state.heart.probe);
  if (cines.length) startCines(section, cines, charts, state);
  const goHome = () => camera.look({ ...state.heart.centre, zoom: state.heart.zoom });
  for (const button of all("[name=whole]")) button.onclick = () => camera.look({ x: 0.5, y: 0.5, zoom: 1 });
  for (const button of all("[name=home]")) button.onclick = goHome;
  goHome();
}

document.title = `Stillheart: ${document.querySelector("h1").textContent}`; // an exam may have renamed the scan
for (const input of document.querySelectorAll("input")) input.autocomplete = "off"; // or a reload restores old states
const charts = new Map([...document.querySelectorAll(".chart")].map((figure) => [figure, new Chart(figure)]));
for (const section of document.querySelectorAll(".slice")) {
  startSlice(section, [...section.querySelectorAll(".chart")].map((figure) => charts.get(figure)));
}
