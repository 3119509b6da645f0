// Joins the figures of each slice to its controls: they share one camera, one probe and one frame.

/** All maps are read at one place: under the pointer, or else where the reader left it. */
function joinProbe(maps, start, radiusInput) {
  let kept = start;
  const read = (place) => {
    const radius = clamp(radiusInput.valueAsNumber || 0, 0, radiusInput.max);
    maps.forEach((map) => map.probe(place ?? kept, radius));
  };
  for (const { view } of maps) {
    view.onHover = read;
    view.onPick = (place) => read((kept = place));
    view.onStep = (step) => view.onPick(view.stepped(kept, step));
  }
  radiusInput.oninput = () => read(kept);
  read(kept);
}

function joinProfiles(cines, start) {
  let crossing = start;
  const draw = (place) => {
    crossing = place;
    cines.forEach((cine) => cine.drawProfiles(place));
  };
  for (const { view } of cines) {
    view.onPick = draw;
    view.onStep = (step) => draw(view.stepped(crossing, step));
  }
  addEventListener("load", () => draw(crossing));
}

/** Copy the contours, names and orientation marks onto each view that has their pixels. A class shows each kind. */
function addOverlays(section, views, [rows, columns]) {
  for (const view of views.filter((each) => each.rows === rows && each.columns === columns)) {
    for (const part of section.querySelector("template").content.children) {
      (part.matches(".orientation") ? view.element : view.plane).append(part.cloneNode(true));
    }
  }
  for (const box of section.querySelectorAll("[type=checkbox]")) {
    box.addEventListener("change", () => section.classList.toggle(`with-${box.name}`, box.checked));
  }
}

function startSlice(section, charts) {
  const control = (name) => section.querySelector(`[name=${name}]`);
  if (!control("zoom")) return; // the slice has no images
  const { heart, frames, shape } = dataOf(section);
  const camera = new Camera(control("zoom"));
  const maps = [...section.querySelectorAll(".map")].map((figure) => new MapFigure(figure, camera));
  const cines = [...section.querySelectorAll(".cine")].map((figure) => new CineFigure(figure, camera));
  addOverlays(section, [...maps, ...cines].map(({ view }) => view), shape);
  if (maps.length) {
    joinProbe(maps, heart.probe, control("radius"));
    control("clipping").onchange = ({ target }) => {
      for (const map of maps) Object.assign(map, { marksClipping: target.checked }).paint();
    };
  }
  if (cines.length) {
    joinProfiles(cines, heart.centre);
    startPlayer(section.querySelector(".player"), frames, [...cines, ...charts]);
  }
  control("whole").onclick = () => camera.look({ x: 0.5, y: 0.5, zoom: 1 });
  control("home").onclick = () => camera.look({ ...heart.centre, zoom: heart.zoom });
  control("home").onclick();
}

for (const input of document.querySelectorAll("input")) input.autocomplete = "off"; // or a reload restores old states
const charts = new Map([...document.querySelectorAll(".chart")].map((figure) => [figure, new Chart(figure)]));
for (const section of document.querySelectorAll(".slice")) {
  startSlice(section, [...section.querySelectorAll(".chart")].map((figure) => charts.get(figure)));
}
