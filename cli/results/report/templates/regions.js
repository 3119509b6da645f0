// The regions that a reader keeps, measured on every map of their slice, and their CSV.

const REGION_COLUMNS = ["slice", "region", "map", "units", "mean", "sd", "median", "n_pixels", "reliable", "doubt"];
const keptRegions = []; // of the whole page

/** Text stays text in a spreadsheet. */
function csvCell(cell) {
  if (typeof cell === "number") return Number.isFinite(cell) ? Number(cell.toPrecision(6)) : "";
  const text = String(cell).replace(/^(?=\s*[=+\-@])/, "'");
  return /[",\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

function regionsCsv() {
  const rows = keptRegions.flatMap(({ slice, name, readings }) =>
    readings.map(({ map, mean, sd, median, count, doubts }) =>
      [slice, name.textContent, map.title, map.data.units, mean, sd, median, count, count > 0 && !doubts.length, doubts.join("; ")]));
  return [REGION_COLUMNS, ...rows].map((row) => `${row.map(csvCell).join()}\r\n`).join("");
}

class Regions {
  constructor(section, maps) {
    Object.assign(this, { maps, slice: section.dataset.name, element: section.querySelector(".regions"), count: 0 });
    this.table = this.element.querySelector("table");
    const heading = add(this.table, "tr");
    for (const text of ["Region", ...maps.map((map) => `${map.title} ${map.data.units && `(${map.data.units})`}`), ""]) add(heading, "th", {}, text);
    const status = this.element.querySelector("[role=status]");
    this.element.querySelector("[name=copy]").onclick = async () => {
      try {
        await navigator.clipboard.writeText(regionsCsv());
        status.textContent = `Copied ${counted(keptRegions.length, "region")}.`;
      } catch {
        status.textContent = "The browser allows no copying here. Use Download.";
      }
    };
    this.element.querySelector("[name=download]").onclick = () => {
      const href = `data:text/csv;charset=utf-8,${encodeURIComponent(regionsCsv())}`;
      Object.assign(document.createElement("a"), { href, download: "regions.csv" }).click();
    };
  }

  /** A region is a circle, { place, radius }, or a polygon, { corners }. */
  keep(region) {
    const number = ++this.count;
    const row = add(this.table, "tr");
    const name = add(row, "th", { contenteditable: "plaintext-only", title: "Click to rename" }, `Region ${number}`);
    const readings = this.maps.map((map) => map.measure(region));
    for (const reading of readings) {
      const attributes = reading.doubts.length ? { class: "doubted", title: reading.doubts.join("; ") } : {};
      add(row, "td", attributes, reading.count ? `${meanAndSd(reading)}, n ${reading.count}` : "no value");
    }
    const marks = this.maps.flatMap((map) => map.mark(region, number));
    const kept = { slice: this.slice, name, readings };
    keptRegions.push(kept);
    add(add(row, "td"), "button", { "aria-label": `Remove region ${number}` }, "Remove").onclick = () => {
      keptRegions.splice(keptRegions.indexOf(kept), 1);
      [row, ...marks].forEach((each) => each.remove());
      this.element.hidden = this.table.rows.length === 1;
    };
    this.element.hidden = false;
  }
}
