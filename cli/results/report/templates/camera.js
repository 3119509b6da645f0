// The square of a slice that all its maps and cines show. Places are shares of an image's width and height or,
// where images of several scans are turned alike, of a square round the heart.

const DRAG_FROM_PX = 4;
const ZOOM_STEP = 1.25;
const ARROWS = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, -1], ArrowDown: [0, 1] };

class Camera {
  /** At a `zoom` of 1 the whole image is seen. Each of `sliders` sets its logarithm to the base 2. */
  constructor(sliders) {
    Object.assign(this, { sliders, listeners: [], x: 0.5, y: 0.5, zoom: 1 });
    for (const slider of sliders) slider.oninput = () => this.look({ zoom: 2 ** slider.valueAsNumber });
  }

  look({ x = this.x, y = this.y, zoom = this.zoom }) {
    Object.assign(this, { x: clamp(x, 0, 1), y: clamp(y, 0, 1), zoom: clamp(zoom, 1, 2 ** this.sliders[0].max) });
    for (const slider of this.sliders) slider.value = Math.log2(this.zoom);
    this.listeners.forEach((listener) => listener());
  }
}

/**
 * One image under a camera. It tells its owner of a pointer (`onHover`, `onPick`) and of the arrow keys (`onStep`).
 * While it has an `onTrace`, a drag gives that its places and does not pan.
 */
class View {
  /** `placement` is a matrix from the image's pixels to places. Without one, the image stands upright. */
  constructor(figure, { shape, pixel, placement }, camera) {
    Object.assign(this, { camera, onHover() {}, onPick() {}, onStep() {}, onTrace: null });
    [this.rows, this.columns] = shape;
    this.aspect = placement ? 1 : (this.columns * pixel[1]) / (this.rows * pixel[0]);
    this.toPlace = new DOMMatrix(placement ?? [1 / this.columns, 0, 0, 1 / this.rows, 0, 0]);
    this.toPixels = this.toPlace.inverse();
    this.element = figure.querySelector(".view");
    this.plane = figure.querySelector(".plane");
    this.sheet = figure.querySelector(".sheet");
    const { a, b, c, d, e, f } = this.toPlace.scale(this.columns, this.rows);
    if (placement) this.sheet.style.transform = `translate(${percent(e)}, ${percent(f)}) matrix(${[a, b, c, d, 0, 0]})`;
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
    return add(this.sheet, "svg", { class: name, viewBox: `0 0 ${this.columns} ${this.rows}`, preserveAspectRatio: "none" });
  }

  /** The [row, column] of the pixel that holds a place. */
  pixelAt(place) {
    const { x, y } = this.toPixels.transformPoint(place);
    return [clamp(Math.floor(y), 0, this.rows - 1), clamp(Math.floor(x), 0, this.columns - 1)];
  }

  /** The place some pixels on from another, as the screen shows them. The camera follows if that is out of sight. */
  stepped(place, [across, down]) {
    const [row, column] = this.pixelAt(place);
    const way = this.toPixels.transformPoint({ x: across, y: down, w: 0 });
    const scale = Math.hypot(across, down) / Math.max(Math.abs(way.x), Math.abs(way.y));
    const { x, y } = this.toPlace.transformPoint({
      x: clamp(column + Math.round(scale * way.x), 0, this.columns - 1) + 0.5,
      y: clamp(row + Math.round(scale * way.y), 0, this.rows - 1) + 0.5,
    });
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
      grip = { place: this.placeOf(event), event, isDrag: false, trace: [this.placeOf(event)] };
      this.element.setPointerCapture(event.pointerId);
    };
    this.element.onpointermove = (event) => {
      const place = this.placeOf(event);
      if (!grip) return this.onHover(place);
      grip.isDrag ||= Math.hypot(event.clientX - grip.event.clientX, event.clientY - grip.event.clientY) > DRAG_FROM_PX;
      grip.trace.push(place);
      if (this.onTrace) this.onTrace(grip.trace, false);
      else if (grip.isDrag) this.camera.look({ x: this.camera.x + grip.place.x - place.x, y: this.camera.y + grip.place.y - place.y });
    };
    this.element.onpointerup = () => {
      if (grip?.isDrag) this.onTrace?.(grip.trace, true);
      else if (grip) this.onPick(grip.place);
    };
    this.element.onlostpointercapture = () => (grip = null);
    this.element.onpointerleave = () => this.onHover(null);
  }

  takeKey(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const factor = { "+": ZOOM_STEP, "=": ZOOM_STEP, "-": 1 / ZOOM_STEP }[event.key];
    if (factor) this.camera.look({ zoom: this.camera.zoom * factor });
    else if (event.key in ARROWS) this.onStep(ARROWS[event.key], event.shiftKey);
    else return;
    event.preventDefault();
  }
}
