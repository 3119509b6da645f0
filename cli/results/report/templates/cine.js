// A series of frames, its time profiles, and the player that steps all series of a slice together.

const FRAME_MS = 200;

class CineFigure {
  constructor(figure, camera) {
    this.figure = figure;
    this.view = new View(figure, dataOf(figure), camera);
    this.frames = [...this.view.sheet.children];
    this.lines = this.view.addDrawing("lines");
    this.planes = this.view.addDrawing("planes");
    this.columnProfile = figure.querySelector(".column canvas");
    this.rowProfile = figure.querySelector(".row canvas");
    camera.listeners.push(() => this.placeProfiles());
  }

  /** Each profile shows the stretch of its line that is in view. */
  placeProfiles() {
    const { left, top, width, height } = this.view.box();
    Object.assign(this.columnProfile.style, { top: percent(top), height: percent(height) });
    Object.assign(this.rowProfile.style, { top: percent(left), height: percent(width) });
  }

  /** Draw the column and the row through a place, and their pixels against time. The frames must have loaded. */
  drawProfiles(place) {
    const { rows, columns } = this.view;
    const [row, column] = this.view.pixelAt(place);
    this.lines.replaceChildren();
    add(this.lines, "path", { class: "column", d: `M ${column + 0.5} 0 V ${rows}` });
    add(this.lines, "path", { class: "row", d: `M 0 ${row + 0.5} H ${columns}` });

    const width = this.frames.length;
    const down = Object.assign(this.columnProfile, { width, height: rows }).getContext("2d");
    const across = Object.assign(this.rowProfile, { width, height: columns }).getContext("2d");
    across.setTransform(0, 1, 1, 0, 0, 0); // swaps x and y, so that a row stands upright
    this.frames.forEach((frame, n) => {
      if (!frame.naturalWidth) return; // this series lacks the frame
      down.drawImage(frame, column, 0, 1, rows, n, 0, 1, rows);
      across.drawImage(frame, 0, row, columns, 1, 0, n, columns, 1);
    });
  }

  showFrame(n, { left_out: leftOut, planes }) {
    this.frames.forEach((frame, i) => (frame.hidden = i !== n));
    this.figure.querySelector(".left-out").hidden = !leftOut;
    this.figure.style.setProperty("--now", percent((n + 0.5) / this.frames.length));
    this.planes.replaceChildren();
    planes.forEach((ends, i) => add(this.planes, "polyline", { points: ends.join(" "), stroke: lineColour(i) }));
  }
}

/**
 * Steps `followers`, which each have `showFrame`. It starts by itself unless the reader asks for reduced motion.
 * What it returns pauses at a frame (`go`, `step`), or plays and pauses (`toggle`).
 */
function startPlayer(player, frames, followers) {
  const button = player.querySelector("button");
  const slider = player.querySelector("input");
  let timer = null;

  function show() {
    const n = slider.valueAsNumber;
    const { time, left_out: leftOut } = frames[n];
    const parts = [`Frame ${n} (0 to ${frames.length - 1})`, time, leftOut && `left out: ${leftOut}`];
    player.querySelector(".now").textContent = slider.ariaValueText = parts.filter(Boolean).join(" · ");
    followers.forEach((follower) => follower.showFrame(n, frames[n]));
  }

  function advance() {
    slider.value = (slider.valueAsNumber + 1) % frames.length;
    show();
  }

  function play(isOn) {
    clearInterval(timer);
    timer = isOn ? setInterval(advance, FRAME_MS) : null;
    button.textContent = isOn ? "Pause" : "Play";
  }

  frames.forEach(({ left_out: leftOut }, n) => {
    const style = `left: ${percent(n / (frames.length - 1 || 1))}`;
    if (leftOut) add(player.querySelector(".marks"), "i", { style, title: `Frame ${n} was left out: ${leftOut}` });
  });
  button.onclick = () => play(timer === null);
  function go(n) {
    slider.value = (n + frames.length) % frames.length;
    play(false);
    show();
  }
  slider.oninput = () => go(slider.valueAsNumber);
  const reducedMotion = matchMedia("(prefers-reduced-motion: reduce)");
  reducedMotion.onchange = () => play(false);
  play(!reducedMotion.matches && frames.length > 1);
  show();
  return { go, step: (by) => go(slider.valueAsNumber + by), toggle: button.onclick, frame: () => slider.valueAsNumber };
}

/** The sliders for black and white set the grey scale of all series. */
function joinWindow(block) {
  const [black, white] = ["black", "white"].map((name) => block.querySelector(`[name=${name}]`));
  black.oninput = white.oninput = () => {
    const low = black.valueAsNumber;
    const high = Math.max(white.valueAsNumber, low + Number(white.step));
    block.style.setProperty("--window", `brightness(${1 / (high + low)}) contrast(${(high + low) / (high - low)})`);
  };
}

/** The frames that the reader would leave out. They fill in the row for the sheet. */
const chosenFrames = new Set();

function chooseFrame(name, isChosen) {
  if (isChosen) chosenFrames.add(name);
  else chosenFrames.delete(name);
  const list = [...chosenFrames].join();
  for (const each of document.querySelectorAll(".chosen-frames")) each.textContent = list || "FRAMES";
  for (const each of document.querySelectorAll(".chosen")) Object.assign(each, { hidden: !list, textContent: `Run again with leave_out=${list}` });
}

function startCines(section, cines, charts, { frames, heart, frame_suffix: suffix }) {
  const leave = section.querySelector("[name=leave]");
  // The new row replaces the old one, so it starts with the old one's frames.
  frames.forEach((frame, n) => frame.by_reader && chooseFrame(n + suffix, true));
  const tick = { showFrame: (n) => (leave.checked = chosenFrames.has(n + suffix)) };
  const player = startPlayer(section.querySelector(".player"), frames, [...cines, ...charts, tick]);
  leave.onchange = () => {
    chooseFrame(player.frame() + suffix, leave.checked);
    player.step(0);
  };
  joinWindow(section.querySelector(".frames"));

  let crossing = heart.centre;
  const drawProfiles = (place) => {
    crossing = place;
    cines.forEach((cine) => cine.drawProfiles(place));
  };
  for (const { view } of cines) {
    view.onPick = drawProfiles;
    view.onStep = (way, withShift) => (withShift ? drawProfiles(view.stepped(crossing, way)) : player.step(way[0] + way[1]));
    view.element.addEventListener("keydown", (event) => {
      if (event.key !== " ") return;
      event.preventDefault();
      player.toggle();
    });
  }
  addEventListener("load", () => drawProfiles(crossing));

  for (const link of section.querySelectorAll(".to-frame")) {
    link.onclick = () => player.go(Number(link.dataset.frame));
    if (link.hash === location.hash) link.onclick();
  }
}
