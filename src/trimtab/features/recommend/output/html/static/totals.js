// Sums the workloads that the filter lets through, and writes the sums as Python writes the report's.

const RESOURCE_UNITS = { cpu: 1, memory: 2 ** 30 };

// Python rounds a number's exact value, and a tie to even. toFixed gives that exact value.
function decimal(value, digits) {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits, roundingMode: "halfEven" };
  return new Intl.NumberFormat("en", options).format(value.toFixed(80));
}

function totalText(value, unit) {
  if (value == null) return "?";
  return value > 0 && value / unit < 0.005 ? "<0.01" : decimal(value / unit, 2);
}

function trendText(share) {
  if (Math.abs(share) <= 0.005) return "about the same";
  return `${decimal(100 * Math.abs(share), 0)}% ${share < 0 ? "less" : "more"}`;
}

function moneyText(amount, currency) {
  const text = decimal(Math.abs(amount), Math.abs(amount) >= 100 ? 0 : 2);
  return /^\p{L}+$/u.test(currency) ? `${text} ${currency}` : currency + text;
}

// A sum is null if a term is unknown, or if no workload has a known number of pods.
function sumWorkloads(workloads) {
  const counted = workloads.map((each) => each.share).filter((share) => share.pods !== null);
  const sum = (term, digits) => {
    const total = counted.reduce((before, share) => before + term(share), 0);
    return counted.length && !Number.isNaN(total) ? Number(total.toFixed(digits)) : null;
  };
  const total = (perPod) => {
    const of = (resource) => (share) =>
      share.pods * perPod(share.current[resource] ?? NaN, share.recommended[resource] ?? NaN);
    return { cpu: sum(of("cpu"), 3), memory: sum(of("memory"), 0) };
  };
  const totals = {
    current: total((now) => now),
    recommended: total((_, then) => then),
    freed: total((now, then) => Math.max(0, now - then)),
    added: total((now, then) => Math.max(0, then - now)),
  };
  return { totals, monthly: sum((share) => share.monthly ?? NaN, 2) };
}

function fill(parent, texts) {
  for (const each of parent.querySelectorAll("[data-text]")) each.textContent = texts[each.dataset.text];
}

// Without a currency, not even an empty one, no money is shown.
function showTotals({ totals, monthly }, currency) {
  for (const card of document.querySelectorAll("#totals [data-resource]")) {
    const { resource } = card.dataset;
    const [now, then] = [totals.current[resource], totals.recommended[resource]];
    const texts = Object.fromEntries(
      Object.entries(totals).map(([key, amounts]) => [key, totalText(amounts[resource], RESOURCE_UNITS[resource])]),
    );
    const comparable = Boolean(now) && then != null;
    if (now == null) texts.current = "unknown";
    fill(card, { ...texts, trend: comparable ? trendText(then / now - 1) : "" });
    for (const each of card.querySelectorAll(".compared")) each.hidden = !comparable;
    card.querySelector(".alone").hidden = comparable;
    card.querySelectorAll("rect").forEach((bar, index) => {
      bar.setAttribute("width", `${comparable ? (100 * [now, then][index]) / Math.max(now, then) : 0}%`);
    });
  }
  const saving = document.getElementById("part-money");
  if (!saving) return;
  saving.hidden = monthly == null || currency === undefined;
  if (!saving.hidden) fill(saving, { money: moneyText(monthly, currency), direction: monthly < 0 ? "more" : "less" });
}
