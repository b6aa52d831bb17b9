// Searches, filters, sorts and pages the table. Every row is in the document; those past the
// current page are hidden on screen only, so that they print.

function runTable() {
  const [search, more, shown, filter] = ["search", "more", "shown", "filter"].map((id) =>
    document.getElementById(id),
  );
  const body = table.tBodies[0];
  const headers = [...table.tHead.rows[0].cells];
  const chips = [...document.querySelectorAll("#statuses button")];
  const page = Number(table.dataset.page);
  const rows = [...body.rows].map((element, index) => ({
    element,
    index,
    button: element.querySelector("button"),
    text: `${element.cells[0].textContent} ${element.cells[1].textContent}`.toLowerCase(),
    detail: null,
  }));
  const rowOf = new Map(rows.map((row) => [row.element, row]));
  const isPressed = (chip) => chip.getAttribute("aria-pressed") === "true";
  let matching = rows;
  let limit = page;

  function show(newLimit) {
    limit = newLimit;
    const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const statuses = chips.filter(isPressed).map((chip) => chip.value);
    matching = [];
    for (const row of rows) {
      const wanted = !statuses.length || statuses.includes(row.element.dataset.status);
      const matches = wanted && words.every((word) => row.text.includes(word));
      row.element.hidden = !matches;
      row.element.classList.toggle("later", matches && matching.push(row) > limit);
    }
    const [visible, found, all] = [Math.min(limit, matching.length), matching.length, rows.length]
      .map((number) => number.toLocaleString("en"));
    const narrowed = matching.length < rows.length;
    shown.textContent = matching.length
      ? `Showing ${visible} of ${found}${narrowed ? ` that match, out of ${all}` : ""}`
      : "No container matches.";
    filter.textContent = narrowed ? `. Only ${found} shown: ${[...words, ...statuses].join(", ")}` : "";
    more.hidden = matching.length <= limit;
  }

  function sortBy(header) {
    const ascending = header.getAttribute("aria-sort") !== "ascending";
    for (const each of headers) each.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", ascending ? "ascending" : "descending");
    const column = header.cellIndex;
    const compare = column ? (a, b) => a - b : new Intl.Collator("en", { numeric: true }).compare;
    for (const row of rows) {
      row.key = column ? row.element.cells[column].dataset.sort : row.button.textContent;
    }
    // Unknown values come last in both directions.
    rows.sort(
      (a, b) =>
        (a.key === undefined) - (b.key === undefined) ||
        compare(a.key, b.key) * (ascending ? 1 : -1) ||
        a.index - b.index,
    );
    const sorted = document.createDocumentFragment();
    body.replaceChildren();
    for (const row of rows) sorted.append(row.element, ...(row.detail ? [row.detail] : []));
    body.append(sorted);
    show(page);
  }

  function focusRow(position) {
    if (position >= limit) show(limit + page);
    (position < 0 ? search : matching[position]?.button)?.focus();
  }

  function onKey(event) {
    const { key, target } = event;
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    const detail = target.closest(".detail");
    const row = rowOf.get(detail ? detail.previousElementSibling : target.closest(".row"));
    if (key === "/" && target !== search) {
      search.focus();
      search.select();
    } else if (key === "ArrowDown" && target === search) {
      focusRow(0);
    } else if ((key === "ArrowDown" || key === "ArrowUp") && row && !detail) {
      focusRow(matching.indexOf(row) + (key === "ArrowDown" ? 1 : -1));
    } else if (key === "Escape" && row?.detail) {
      row.button.focus();
      toggleRow(row);
    } else {
      return;
    }
    event.preventDefault();
  }

  document.addEventListener("keydown", onKey);
  search.addEventListener("input", () => show(page));
  more.addEventListener("click", () => {
    const next = limit;
    show(limit + 4 * page);
    matching[next].button.focus();
  });
  for (const header of headers) header.addEventListener("click", () => sortBy(header));
  for (const chip of chips) {
    chip.addEventListener("click", () => {
      chip.setAttribute("aria-pressed", !isPressed(chip));
      show(page);
    });
  }
  body.addEventListener("click", ({ target }) => {
    const row = rowOf.get(target.closest("tr"));
    const selecting = row?.element.contains(getSelection().anchorNode) && !getSelection().isCollapsed;
    if (row && (target.closest("button") || !selecting)) toggleRow(row);
  });
  show(page);
}

if (table) runTable();
