// Opens and closes a row, and copies its patch.

const table = document.getElementById("rows");

async function toggleRow(row) {
  row.button.setAttribute("aria-expanded", !row.detail);
  if (row.detail) {
    dropCharts(row.detail);
    row.detail.remove();
    row.detail = null;
    return;
  }
  row.detail = Object.assign(document.createElement("tr"), { className: "detail" });
  const cell = Object.assign(row.detail.insertCell(), { colSpan: row.element.cells.length });
  row.element.after(row.detail);
  const perPack = Number(table.dataset.pack);
  const pack = JSON.parse(await unpack(`details-${Math.floor(row.index / perPack)}`));
  cell.innerHTML = pack[row.index % perPack]; // escaped by the templates
  const link = Object.assign(document.createElement("a"), { className: "permalink small", text: "Link to this row" });
  link.href = `#${new URLSearchParams({ row: row.path })}`.replaceAll("%2F", "/");
  cell.append(link);
  showCharts(cell);
}

async function copy(button) {
  const source = button.previousElementSibling;
  let outcome = "Copied";
  try {
    await navigator.clipboard.writeText(source.textContent);
  } catch {
    // A page served over plain HTTP has no clipboard.
    getSelection().selectAllChildren(source);
    outcome = "Selected: copy it";
  }
  const title = (button.dataset.title ??= button.textContent);
  const announcer = document.getElementById("announcer");
  button.textContent = announcer.textContent = outcome;
  setTimeout(() => {
    button.textContent = title;
    announcer.textContent = "";
  }, 2000);
}

table?.addEventListener("click", ({ target }) => target.matches(".copy") && copy(target));
