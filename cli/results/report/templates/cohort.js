// Sorting and filtering the rows of a cohort. A cell without a key goes last, whichever way its column is sorted.
const body = document.querySelector("tbody");
const rows = [...body.rows];
const headings = [...document.querySelectorAll("thead th")];
const [find, doubtful, size, shown] = ["find", "doubtful", "size", "shown"].map((id) => document.getElementById(id));
const byName = new Intl.Collator(undefined, { numeric: true }).compare;

function sortBy(heading) {
  const reversed = { ascending: "descending", descending: "ascending" };
  const direction = reversed[heading.getAttribute("aria-sort")] ?? heading.dataset.first;
  const sign = direction === "ascending" ? 1 : -1;
  const compare = heading.cellIndex === 0 ? byName : (first, second) => first - second;
  const keyOf = (row) => row.cells[heading.cellIndex].dataset.key;
  const known = rows.filter((row) => keyOf(row) !== undefined);
  known.sort((first, second) => sign * compare(keyOf(first), keyOf(second)));
  body.append(...known, ...rows.filter((row) => keyOf(row) === undefined));
  for (const each of headings) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", direction);
}

function filter() {
  const wanted = find.value.trim().toLowerCase();
  for (const row of rows) {
    const text = `${row.cells[0].textContent} ${row.cells[1].textContent}`.toLowerCase();
    row.hidden = !text.includes(wanted) || (doubtful.checked && !row.classList.contains("doubtful"));
  }
  const nShown = rows.filter((row) => !row.hidden).length;
  shown.value = nShown < rows.length ? `${nShown} of ${rows.length} shown` : "";
}

function resize() {
  document.body.style.setProperty("--side", `${size.value}px`);
}

for (const heading of headings) heading.addEventListener("click", () => sortBy(heading));
headings[1].setAttribute("aria-sort", "ascending");
find.addEventListener("input", filter);
doubtful.addEventListener("input", filter);
size.addEventListener("input", resize);
addEventListener("pageshow", () => [filter, resize].forEach((apply) => apply())); // Back restores the controls
