// Filters, sorts and pages the table, and keeps that view in the URL's fragment. Every row is in the
// document; those past the current page are hidden on screen only, so that they print.

function runTable() {
  const [search, more, shown, terms, missing] = ["search", "more", "shown", "filter", "missing"].map((id) =>
    document.getElementById(id),
  );
  const body = table.tBodies[0];
  const headers = [...table.tHead.rows[0].cells];
  const page = Number(table.dataset.page);
  const rows = [...body.rows].map((element, index) => ({
    element,
    index,
    path: element.dataset.path,
    status: element.dataset.status,
    workload: Number(element.dataset.workload),
    button: element.querySelector("button"),
    text: `${element.cells[0].textContent} ${element.cells[1].textContent}`.toLowerCase(),
    detail: null,
  }));
  const rowOf = new Map(rows.map((row) => [row.element, row]));
  const filter = runFilter(rows);
  const FIRST_ORDER = "status";
  let matching = rows;
  let limit = page;
  let order = FIRST_ORDER; // a column's name, after a minus if it descends

  function show(newLimit) {
    limit = newLimit;
    filter.apply();
    matching = [];
    for (const row of rows) {
      row.element.toggleAttribute("hidden", !row.matches);
      if (row.matches) row.element.classList.toggle("later", matching.push(row) > limit);
    }
    const [visible, found, all] = [Math.min(limit, matching.length), matching.length, rows.length]
      .map((number) => number.toLocaleString("en"));
    const narrowed = matching.length < rows.length;
    shown.textContent = matching.length
      ? `Showing ${visible} of ${found}${narrowed ? ` that match, out of ${all}` : ""}`
      : "No container matches.";
    terms.textContent = narrowed ? `. Only ${found} shown: ${filter.terms().join(", ")}` : "";
    more.hidden = matching.length <= limit;
  }

  function saveView() {
    const parameters = filter.parameters();
    if (order !== FIRST_ORDER) parameters.set("sort", order);
    for (const row of matching) if (row.detail) parameters.append("row", row.path);
    writeFragment(parameters);
  }

  function restoreView() {
    const given = readFragment();
    const paths = given.getAll("row");
    filter.restore(given);
    sortBy(given.get("sort") ?? FIRST_ORDER);
    for (const row of rows) if (paths.includes(row.path) !== Boolean(row.detail)) toggle(row);
    filter.apply();
    show(Math.max(page, rows.filter((row) => row.matches).findLastIndex((row) => row.detail) + 1));
    const absent = paths.filter((path) => !rows.some((row) => row.path === path));
    missing.hidden = !absent.length;
    missing.textContent = `The link names a row that this report does not have: ${absent.join(", ")}`;
    const first = matching.find((row) => row.detail);
    first?.button.focus();
    // The page is long enough to bring the row to the top only once its detail is filled in.
    first?.filled.then(() => first.element.scrollIntoView());
    if (root.dataset.theme) writeFragment(given); // a link without a theme keeps the reader's
  }

  function toggle(row) {
    row.filled = toggleRow(row);
  }

  function sortBy(newOrder) {
    const header = headers.find((each) => each.dataset.name === newOrder.replace(/^-/, ""));
    if (!header || newOrder === order) return;
    order = newOrder;
    const ascending = !order.startsWith("-");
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
  }

  function onChange() {
    show(page);
    saveView();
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
    if (key === "/" && !target.matches("input, select")) {
      search.focus();
      search.select();
    } else if (key === "ArrowDown" && target === search) {
      focusRow(0);
    } else if ((key === "ArrowDown" || key === "ArrowUp") && row && !detail) {
      focusRow(matching.indexOf(row) + (key === "ArrowDown" ? 1 : -1));
    } else if (key === "Escape" && row?.detail) {
      row.button.focus();
      toggle(row);
      saveView();
    } else {
      return;
    }
    event.preventDefault();
  }

  document.addEventListener("keydown", onKey);
  filter.onChange(onChange);
  addEventListener("hashchange", restoreView);
  more.addEventListener("click", () => {
    const next = limit;
    show(limit + 4 * page);
    matching[next].button.focus();
  });
  for (const header of headers) {
    header.addEventListener("click", () => {
      const { name } = header.dataset;
      sortBy(order === name ? `-${name}` : name);
      onChange();
    });
  }
  body.addEventListener("click", ({ target }) => {
    const row = rowOf.get(target.closest("tr"));
    const selecting = row?.element.contains(getSelection().anchorNode) && !getSelection().isCollapsed;
    if (!row || (selecting && !target.closest("button"))) return;
    toggle(row);
    saveView();
  });
  restoreView();
}

if (table) runTable();
