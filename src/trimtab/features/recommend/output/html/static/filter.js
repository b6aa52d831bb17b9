// Holds the reader's filter, and makes the title, the totals and the download follow it.

function runFilter(rows) {
  const data = JSON.parse(document.getElementById("selection").textContent);
  const [search, clear, download] = ["search", "clear", "download"].map((id) => document.getElementById(id));
  const pickers = [...document.querySelectorAll("#pickers select")];
  const chips = [...document.querySelectorAll("#statuses button")];
  const isPressed = (chip) => chip.getAttribute("aria-pressed") === "true";
  const picked = () => pickers.filter((picker) => picker.selectedIndex > 0);
  const statuses = () => chips.filter(isPressed).map((chip) => chip.value);
  const words = () => search.value.toLowerCase().split(/\s+/).filter(Boolean);
  const known = (picker) => data[picker.name]?.find((each) => each.name === picker.value);
  let shownWorkloads = [];

  // Sets each row's `matches`, and updates everything outside the table.
  function apply() {
    const exact = picked().map((picker) => [picker.name, picker.value]);
    const [wanted, searched] = [statuses(), words()];
    const counts = {};
    const indexes = new Set();
    for (const row of rows) {
      const inside = exact.every(([field, value]) => data.workloads[row.workload][field] === value);
      if (inside) counts[row.status] = (counts[row.status] ?? 0) + 1;
      row.matches =
        inside && (!wanted.length || wanted.includes(row.status)) && searched.every((word) => row.text.includes(word));
      if (row.matches) indexes.add(row.workload);
    }
    shownWorkloads = data.workloads.filter((_, index) => indexes.has(index));
    for (const chip of chips) chip.lastElementChild.textContent = (counts[chip.value] ?? 0).toLocaleString("en");
    const narrowed = shownWorkloads.length < data.workloads.length;
    document.body.classList.toggle("narrowed", narrowed);
    // One cluster or group has its own totals in the report.
    const own = exact.length === 1 && !wanted.length && !searched.length && known(picked()[0]);
    const clusters = new Set(shownWorkloads.map((each) => each.cluster));
    const currencies = new Set(data.cluster.filter(({ name }) => clusters.has(name)).map((each) => each.currency));
    const currency = currencies.size === 1 ? [...currencies][0] : undefined;
    showTotals(narrowed ? own || sumWorkloads(shownWorkloads) : data.whole, currency);
    const patches = shownWorkloads.filter(hasPatch).length;
    download.textContent = `Download ${patches.toLocaleString("en")} patch${patches === 1 ? "" : "es"}`;
    download.disabled = !patches;
    clear.disabled = !(exact.length || wanted.length || searched.length);
    document.title = document.querySelector("h1").textContent = title();
  }

  function title() {
    const cluster = picked().find((picker) => picker.name === "cluster");
    const scope = (cluster && known(cluster)?.scope) ?? data.scope;
    const parts = picked()
      .filter((picker) => picker !== cluster || !known(picker))
      .map((picker) => `${picker.name} ${picker.selectedOptions[0].text}`)
      .filter((part) => !scope.startsWith(`${part} in `));
    const matching = words().length ? `matching “${words().join(" ")}”` : "";
    const containers = [statuses().join(" or "), "containers", matching].filter(Boolean).join(" ");
    if (containers !== "containers") parts.unshift(containers);
    return `Recommended requests for ${[...parts, scope].join(" in ")}`;
  }

  function parameters() {
    return new URLSearchParams([
      ...picked().map((picker) => [picker.name, picker.value]),
      ...statuses().map((status) => ["status", status]),
      ...(search.value ? [["search", search.value]] : []),
    ]);
  }

  function restore(given) {
    for (const picker of pickers) {
      const value = given.get(picker.name);
      const find = () => [...picker.options].findIndex((option) => option.index && option.value === value);
      // A name that the report lacks shows no rows, and not those of every team.
      if (value !== null && find() < 0) picker.add(new Option(value, value));
      picker.selectedIndex = Math.max(0, find());
    }
    for (const chip of chips) chip.setAttribute("aria-pressed", given.getAll("status").includes(chip.value));
    search.value = given.get("search") ?? "";
  }

  function onChange(listener) {
    search.addEventListener("input", listener);
    for (const picker of pickers) picker.addEventListener("change", listener);
    for (const chip of chips) {
      chip.addEventListener("click", () => {
        chip.setAttribute("aria-pressed", !isPressed(chip));
        listener();
      });
    }
    clear.addEventListener("click", () => {
      restore(new URLSearchParams());
      listener();
      pickers[0].focus();
    });
  }

  download.addEventListener("click", async () => saveFile("patches.yaml", await patchFile(shownWorkloads, data)));
  const terms = () => [...picked().map((picker) => picker.selectedOptions[0].text), ...words(), ...statuses()];
  return { apply, parameters, restore, onChange, terms };
}
