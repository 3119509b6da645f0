// A map, coloured here from its values, so that it can be windowed and read.

const CLIPPED_RGB = { below: [0, 229, 255], above: [255, 0, 200] }; // as in the style sheet's key

/** Whether a point lies within a polygon, by the even-odd rule. */
function isWithin(x, y, corners) {
  const crossings = corners.filter((to, n) => {
    const from = corners.at(n - 1);
    return from.y > y !== to.y > y && x < from.x + ((to.x - from.x) * (y - from.y)) / (to.y - from.y);
  });
  return crossings.length % 2 === 1;
}

const doubtMark = (doubts) => (doubts.length ? "?" : "");
const meanAndSd = ({ mean, sd, count, doubts }) => `mean ${written(mean)}${doubtMark(doubts)}${count > 1 ? `, SD ${written(sd)}` : ""}`;

class MapFigure {
  constructor(figure, camera) {
    this.figure = figure;
    this.data = dataOf(figure);
    this.values = new Float32Array(bytesOf(this.data.values).buffer);
    this.known = this.values.filter(Number.isFinite);
    this.scale = new ColourScale(this.data);
    this.view = new View(figure, this.data, camera);
    this.title = this.view.element.ariaLabel;
    this.doubts = this.data.doubts.map(({ why, pixels }) => ({ why, pixels: pixels && new Set(pixels) }));
    this.canvas = Object.assign(figure.querySelector("canvas"), { width: this.view.columns, height: this.view.rows });
    this.outlines = this.view.addDrawing("outlines");
    this.marker = this.view.addDrawing("probe");
    this.readout = figure.querySelector("output");
    this.marksClipping = false;
    // Only the map that has the keyboard is read aloud.
    this.view.element.onfocus = () => (this.readout.ariaLive = "polite");
    this.view.element.onblur = () => (this.readout.ariaLive = "off");
    this.followWindow();
    this.paint();
  }

  followWindow() {
    const [low, high] = this.figure.querySelectorAll("input");
    low.value = written(this.scale.low);
    high.value = written(this.scale.high);
    low.oninput = high.oninput = () => {
      const isValid = low.valueAsNumber < high.valueAsNumber;
      low.ariaInvalid = high.ariaInvalid = String(!isValid);
      if (!isValid) return;
      Object.assign(this.scale, { low: low.valueAsNumber, high: high.valueAsNumber });
      this.paint();
    };
  }

  /** The index of a pixel's value, or -1 outside the box that holds all values. */
  indexOf(row, column) {
    const [top, left, height, width] = this.data.box;
    const isInside = row >= top && row < top + height && column >= left && column < left + width;
    return isInside ? (row - top) * width + column - left : -1;
  }

  /** A pixel without a value stays clear, and so shows the hatching behind it. */
  paint() {
    const [top, left, height, width] = this.data.box;
    const picture = new ImageData(width, height);
    this.values.forEach((value, n) => {
      if (Number.isNaN(value)) return;
      const share = this.scale.share(value);
      const isMarked = this.marksClipping && (share < 0 || share > 1);
      picture.data.set(isMarked ? CLIPPED_RGB[share < 0 ? "below" : "above"] : this.scale.rgb(share), 4 * n);
      picture.data[4 * n + 3] = 255;
    });
    this.canvas.getContext("2d").putImageData(picture, left, top);
    this.scale.drawBar(this.figure.querySelector(".colour-bar"), this.known);
  }

  cornersOf(region) {
    return region.corners.map((place) => this.view.toPixels.transformPoint(place));
  }

  /** The indices of the pixels that have a value, and whose centres lie in a circle or a polygon. */
  pixelsIn(region) {
    const [rowSize, columnSize] = this.data.pixel;
    let bounds, holds;
    if (region.corners) {
      const corners = this.cornersOf(region);
      const range = (values) => [Math.floor(Math.min(...values)), Math.max(...values)];
      bounds = [...range(corners.map(({ y }) => y)), ...range(corners.map(({ x }) => x))];
      holds = (i, j) => isWithin(j + 0.5, i + 0.5, corners);
    } else {
      const [row, column] = this.view.pixelAt(region.place);
      const [down, across] = this.data.pixel.map((size) => Math.floor(region.radius / size));
      bounds = [row - down, row + down, column - across, column + across];
      holds = (i, j) => Math.hypot((i - row) * rowSize, (j - column) * columnSize) <= region.radius;
    }
    const found = [];
    for (let i = bounds[0]; i <= bounds[1]; i++) {
      for (let j = bounds[2]; j <= bounds[3]; j++) if (holds(i, j)) found.push(this.indexOf(i, j));
    }
    return found.filter((n) => Number.isFinite(this.values[n]));
  }

  /** A region's mean, sample SD and median, and why any of its pixels should not be used. */
  measure(region) {
    const found = this.pixelsIn(region);
    const values = found.map((n) => this.values[n]).sort((a, b) => a - b);
    const count = values.length;
    const mean = values.reduce((sum, each) => sum + each, 0) / count;
    const sd = count > 1 ? Math.sqrt(values.reduce((sum, each) => sum + (each - mean) ** 2, 0) / (count - 1)) : NaN;
    const median = (values[Math.floor((count - 1) / 2)] + values[Math.floor(count / 2)]) / 2;
    const doubts = this.doubts.filter(({ pixels }) => found.some((n) => pixels?.has(n) ?? true)).map(({ why }) => why);
    return { map: this, count, mean, sd, median, doubts };
  }

  outline(drawing, region) {
    if (region.corners) return add(drawing, "polygon", { points: this.cornersOf(region).map(({ x, y }) => [x, y]).join(" ") });
    const [row, column] = this.view.pixelAt(region.place);
    const [ry, rx] = this.data.pixel.map((size) => region.radius / size);
    return add(drawing, "ellipse", { cx: column + 0.5, cy: row + 0.5, rx, ry });
  }

  /** Draw a kept region with its number, and give the elements that show it. */
  mark(region, number) {
    const { x, y } = region.place ?? region.corners[0];
    const style = `--x: ${x}; --y: ${y}; --across: 1.5; --down: -1.5`;
    return [this.outline(this.outlines, region), add(this.view.plane, "span", { class: "number", style }, number)];
  }

  /** Print the value at a place and that of the circle round it, and say if either should not be used. */
  probe(place, radius) {
    const [row, column] = this.view.pixelAt(place);
    const pixel = this.measure({ place, radius: 0 });
    const circle = this.measure({ place, radius });
    const value = pixel.count ? `${written(pixel.mean)}${doubtMark(pixel.doubts)} ${this.data.units}`.trim() : "no value";
    this.readout.replaceChildren();
    add(this.readout, "b", { class: pixel.doubts.length ? "doubted" : "" }, value);
    add(this.readout, "span", { class: "pixel" }, ` row ${row}, column ${column}`);
    const about = `${counted(circle.count, "pixel")}: ${meanAndSd(circle)}`;
    add(this.readout, "div", { class: "circle" }, circle.count ? about : "No value in the circle");
    const why = circle.doubts.length ? `Not reliable: ${circle.doubts.at(-1)}` : "";
    if (this.doubts.length) add(this.readout, "div", { class: "why doubted" }, why);

    this.marker.replaceChildren();
    this.outline(this.marker, { place, radius });
    add(this.marker, "rect", { x: column, y: row, width: 1, height: 1 });
  }

  /** Show a region while it is being drawn. */
  trace(corners) {
    this.marker.replaceChildren();
    this.outline(this.marker, { corners });
  }
}
