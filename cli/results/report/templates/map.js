// A map, coloured here from its values, so that it can be windowed and read.

const CLIPPED_RGB = { below: [0, 229, 255], above: [255, 0, 200] }; // as in the style sheet's key

class MapFigure {
  constructor(figure, camera) {
    this.figure = figure;
    this.data = dataOf(figure);
    this.values = new Float32Array(bytesOf(this.data.values).buffer);
    this.known = this.values.filter(Number.isFinite);
    this.scale = new ColourScale(this.data);
    this.view = new View(figure, this.data, camera);
    this.canvas = Object.assign(figure.querySelector("canvas"), { width: this.view.columns, height: this.view.rows });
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

  /** NaN where there is no value. Only the box that holds all values is stored. */
  valueAt(row, column) {
    const [top, left, height, width] = this.data.box;
    const isInside = row >= top && row < top + height && column >= left && column < left + width;
    return isInside ? this.values[(row - top) * width + column - left] : NaN;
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

  /** The values of the pixels whose centres lie within `radius` of this one's. */
  region(row, column, radius) {
    const [rowSize, columnSize] = this.data.pixel;
    const [down, across] = [Math.floor(radius / rowSize), Math.floor(radius / columnSize)];
    const found = [];
    for (let i = -down; i <= down; i++) {
      for (let j = -across; j <= across; j++) {
        if (Math.hypot(i * rowSize, j * columnSize) <= radius) found.push(this.valueAt(row + i, column + j));
      }
    }
    return found.filter(Number.isFinite);
  }

  /** Print the value at a place, and the mean and sample SD of the region round it. */
  probe(place, radius) {
    const [row, column] = this.view.pixelAt(place);
    const value = this.valueAt(row, column);
    const region = this.region(row, column, radius);
    const mean = region.reduce((sum, each) => sum + each, 0) / region.length;
    const sd = Math.sqrt(region.reduce((sum, each) => sum + (each - mean) ** 2, 0) / (region.length - 1));
    const spread = region.length > 1 ? `, SD ${written(sd)}` : "";
    this.readout.replaceChildren();
    add(this.readout, "b", {}, Number.isNaN(value) ? "no value" : `${written(value)} ${this.data.units}`.trim());
    add(this.readout, "span", {}, ` row ${row}, column ${column}`);
    const about = `${counted(region.length, "pixel")}: mean ${written(mean)}${spread}`;
    add(this.readout, "div", {}, region.length ? about : "No value in the region");

    this.marker.replaceChildren();
    const [ry, rx] = this.data.pixel.map((size) => radius / size);
    add(this.marker, "ellipse", { cx: column + 0.5, cy: row + 0.5, rx, ry });
    add(this.marker, "rect", { x: column, y: row, width: 1, height: 1 });
  }
}
