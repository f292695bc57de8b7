"use strict";
// What every page does: a link opens the folds around its target, and tables sort and filter.
// A name is only ever set as textContent.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function reveal(hash) {
  const target = document.getElementById(hash.slice(1));
  if (!target) return;
  for (let fold = target.closest("details"); fold; fold = fold.parentElement.closest("details")) fold.open = true;
  target.dispatchEvent(new Event("revealed"));
  (target.closest("figure") ?? target).scrollIntoView();
}

const LEAST_SORTED = 3, LEAST_FILTERED = 6; // rows
const SCALES = { µs: 1e3, ms: 1e6, s: 1e9, KiB: 2 ** 10, MiB: 2 ** 20, GiB: 2 ** 30, k: 1e3, M: 1e6, G: 1e9, T: 1e12, P: 1e15 };

// The first figure in a cell, such as "1.2 ms" or "3 GB/s", in its smallest unit. NaN where there is none.
function amount(text) {
  const found = /([−-]?\d[\d,]*(?:\.\d+)?(?:e[-+]?\d+)?) ?([µm]?s\b|[KMG]iB|[kMGTP](?=B|FLOP|\b))?/.exec(text);
  return found ? Number(found[1].replace("−", "-").replaceAll(",", "")) * (SCALES[found[2]] ?? 1) : NaN;
}

function explorable(table) {
  const body = table.tBodies[0], rows = [...body.rows], headers = [...table.tHead.rows[0].cells];
  if (rows.length < LEAST_SORTED) return;
  const filter = element("input", { type: "search", placeholder: "Filter rows", ariaLabel: "Filter rows" });
  const count = element("span", { className: "note", role: "status" });
  const more = element("button", { type: "button" }, "Show all");
  let most = Number(table.dataset.shown ?? Infinity);

  function update() {
    const words = filter.value.toLowerCase().split(/\s+/);
    let matches = 0;
    for (const row of body.rows) {
      const text = [...row.cells].map((cell) => cell.textContent).join(" ").toLowerCase();
      row.classList.toggle("left-out", !words.every((word) => text.includes(word)) || ++matches > most);
    }
    count.textContent = Math.min(matches, most) < rows.length ? `${Math.min(matches, most)} of ${rows.length} rows` : "";
    more.hidden = matches <= most;
  }

  // A click gives the largest figure or the first name first, the next the reverse, and the third the page's order.
  function sort(header) {
    const isNumber = header.classList.contains("number");
    const turns = isNumber ? ["descending", "ascending"] : ["ascending", "descending"];
    const way = turns[turns.indexOf(header.ariaSort) + 1] ?? null, sign = { ascending: 1, descending: -1 }[way];
    const text = (row) => row.cells[header.cellIndex].textContent;
    function compare(a, b) {
      if (!isNumber) return sign * text(a).localeCompare(text(b), "en", { numeric: true });
      const [x, y] = [amount(text(a)), amount(text(b))];
      return isNaN(x) - isNaN(y) || sign * (x - y) || 0;
    }
    for (const each of headers) each.ariaSort = each === header ? way : null;
    body.append(...(way ? [...rows].sort(compare) : rows));
    update();
  }

  for (const header of headers.filter((each) => each.textContent))
    header.append(element("button", { type: "button", onclick: () => sort(header) }, ...header.childNodes));
  filter.oninput = update;
  more.onclick = () => { most = Infinity; update(); filter.focus(); };
  if (rows.length >= LEAST_FILTERED) table.parentElement.before(element("div", { className: "tools" }, filter, count, more));
  update();
}

document.documentElement.classList.add("scripted");
document.querySelectorAll("table:not(.sides)").forEach(explorable);
addEventListener("click", (event) => {
  const link = event.target.closest?.("a[href^='#']");
  if (link) setTimeout(reveal, 0, link.getAttribute("href"));
});
addEventListener("hashchange", () => reveal(location.hash));
addEventListener("DOMContentLoaded", () => reveal(location.hash));
let closed = [];
addEventListener("beforeprint", () => (closed = [...document.querySelectorAll("details:not([open])")]).forEach((fold) => (fold.open = true)));
addEventListener("afterprint", () => closed.forEach((fold) => (fold.open = false)));
