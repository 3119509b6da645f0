// The square of a slice that all its maps and cines show. Places are shares of an image's width and height.

const DRAG_FROM_PX = 4;
const ZOOM_STEP = 1.25;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

class Camera {
  /** At a `zoom` of 1 the whole image is seen. `slider` sets its logarithm to the base 2. */
  constructor(slider) {
    Object.assign(this, { slider, listeners: [], x: 0.5, y: 0.5, zoom: 1 });
    slider.oninput = () => this.look({ zoom: 2 ** slider.valueAsNumber });
  }

  look({ x = this.x, y = this.y, zoom = this.zoom }) {
    Object.assign(this, { x: clamp(x, 0, 1), y: clamp(y, 0, 1), zoom: clamp(zoom, 1, 2 ** this.slider.max) });
    this.slider.value = Math.log2(this.zoom);
    this.listeners.forEach((listener) => listener());
  }
}

/** One image under a camera. It tells its owner of a pointer (`onHover`, `onPick`) and of the arrow keys (`onStep`). */
class View {
  constructor(figure, { shape, pixel }, camera) {
    Object.assign(this, { camera, onHover() {}, onPick() {}, onStep() {} });
    [this.rows, this.columns] = shape;
    this.aspect = (this.columns * pixel[1]) / (this.rows * pixel[0]);
    this.element = figure.querySelector(".view");
    this.plane = figure.querySelector(".plane");
    camera.listeners.push(() => this.place());
    this.followPointer();
    this.element.onkeydown = (event) => this.takeKey(event);
  }

  /** Where the whole image lies, in shares of the view. */
  box() {
    const { x, y, zoom } = this.camera;
    const width = zoom * Math.min(1, this.aspect);
    const height = width / this.aspect;
    return { left: 0.5 - x * width, top: 0.5 - y * height, width, height };
  }

  place() {
    for (const [name, share] of Object.entries(this.box())) this.plane.style[name] = percent(share);
  }

  /** A drawing on the image, in pixels from its corner. */
  addDrawing(name) {
    return add(this.plane, "svg", { class: name, viewBox: `0 0 ${this.columns} ${this.rows}`, preserveAspectRatio: "none" });
  }

  /** The [row, column] of the pixel that holds a place. */
  pixelAt({ x, y }) {
    return [clamp(Math.floor(y * this.rows), 0, this.rows - 1), clamp(Math.floor(x * this.columns), 0, this.columns - 1)];
  }

  /** The place some pixels on from another. The camera follows if that is out of sight. */
  stepped(place, [across, down]) {
    const [row, column] = this.pixelAt(place);
    const x = (clamp(column + across, 0, this.columns - 1) + 0.5) / this.columns;
    const y = (clamp(row + down, 0, this.rows - 1) + 0.5) / this.rows;
    const { width, height } = this.box();
    if (Math.abs(x - this.camera.x) * width > 0.5 || Math.abs(y - this.camera.y) * height > 0.5) this.camera.look({ x, y });
    return { x, y };
  }

  placeOf(event) {
    const { left, top, width, height } = this.plane.getBoundingClientRect();
    return { x: (event.clientX - left) / width, y: (event.clientY - top) / height };
  }

  followPointer() {
    let grip = null;
    this.element.onpointerdown = (event) => {
      grip = { place: this.placeOf(event), event, isDrag: false };
      this.element.setPointerCapture(event.pointerId);
    };
    this.element.onpointermove = (event) => {
      const place = this.placeOf(event);
      if (!grip) return this.onHover(place);
      grip.isDrag ||= Math.hypot(event.clientX - grip.event.clientX, event.clientY - grip.event.clientY) > DRAG_FROM_PX;
      if (grip.isDrag) this.camera.look({ x: this.camera.x + grip.place.x - place.x, y: this.camera.y + grip.place.y - place.y });
    };
    this.element.onpointerup = () => grip && !grip.isDrag && this.onPick(grip.place);
    this.element.onlostpointercapture = () => (grip = null);
    this.element.onpointerleave = () => this.onHover(null);
  }

  takeKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const factor = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP }[event.key];
    if (factor) this.camera.look({ zoom: this.camera.zoom * factor });
    else if (event.key in ARROWS) this.onStep(ARROWS[event.key].map((step) => step * (event.shiftKey ? 5 : 1)));
    else return;
    event.preventDefault();
  }
}
