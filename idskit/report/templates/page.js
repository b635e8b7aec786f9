const table = document.getElementById("incidents");
const filters = document.getElementById("filters");
const expandButton = document.getElementById("expand");
const rows = table ? [...table.tBodies[0].rows] : [];
const getDetails = (row) => document.getElementById(`incident-${row.dataset.id}`);
// Names are defanged in the page, and a query may be either.
const normalizeText = (text) => text.toLowerCase().replace(/[\[\]]/g, "");

function filterRows() {
  const { query, severity, kind, count } = filters.elements;
  const words = normalizeText(query.value).split(/\s+/);
  for (const row of rows) {
    const terms = normalizeText(`${row.dataset.search} ${row.cells[2].textContent}`);
    row.hidden = getDetails(row).hidden = !(
      words.every((word) => terms.includes(word))
      && ["", row.dataset.severity].includes(severity.value)
      && ["", row.dataset.kind].includes(kind.value)
    );
  }
  const shownCount = rows.filter((row) => !row.hidden).length;
  count.value = shownCount < rows.length ? `Filtered: ${shownCount} of ${rows.length} incidents` : "";
}

function sortRows(header) {
  const isAscending = header.getAttribute("aria-sort") !== "ascending";
  table.querySelector("[aria-sort]").removeAttribute("aria-sort");
  header.setAttribute("aria-sort", isAscending ? "ascending" : "descending");
  const collator = new Intl.Collator("en", { numeric: true });
  const compareCells = (left, right) => "value" in left.dataset
    ? left.dataset.value - right.dataset.value
    : collator.compare(left.textContent, right.textContent);
  const sorted = rows.toSorted((left, right) =>
    (isAscending ? 1 : -1) * compareCells(left.cells[header.cellIndex], right.cells[header.cellIndex]));
  table.tBodies[0].append(...sorted);
  document.getElementById("details").append(...sorted.map(getDetails));
}

function openLinkedIncident(event) {
  const link = event.target.closest("a");
  const details = link && document.getElementById(link.getAttribute("href").slice(1));
  if (details?.hidden) {
    filters.reset();
    filterRows();
  }
  if (details) details.open = true;
}

if (table) {
  filters.hidden = expandButton.hidden = false;
  for (const type of ["input", "change"]) filters.addEventListener(type, filterRows);
  filters.addEventListener("submit", (event) => event.preventDefault());
  for (const header of table.tHead.rows[0].cells) {
    header.addEventListener("click", () => sortRows(header));
  }
  expandButton.addEventListener("click", () => {
    const isExpanding = expandButton.textContent === "Expand all";
    for (const row of rows) getDetails(row).open = isExpanding;
    expandButton.textContent = isExpanding ? "Collapse all" : "Expand all";
  });
  document.addEventListener("click", openLinkedIncident);
}
