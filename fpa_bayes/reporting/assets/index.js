// Sorts and filters the table of questions. The address keeps both, for a reload or the way back.

const table = document.getElementById("questions");
const filter = document.getElementById("filter");
const buttons = [...table.tHead.querySelectorAll("button")];
const rows = [...table.tBodies[0].rows];
const collator = new Intl.Collator(undefined, { numeric: true });
const choice = new URLSearchParams(location.hash.slice(1));

/** Rows without a value go last, whatever the order. */
function compare(a, b, sign) {
  if ("name" in a) return sign * collator.compare(a.name, b.name);
  const [x, y] = [Number(a.value), Number(b.value)];
  return Number.isNaN(x) - Number.isNaN(y) || sign * (x - y) || 0;
}

function sort() {
  const heading = buttons.find((button) => button.dataset.sort === choice.get("sort"))?.parentElement;
  if (!heading) return;
  const sign = choice.get("order") === "ascending" ? 1 : -1;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const key = (row) => row.cells[heading.cellIndex].dataset;
  table.tBodies[0].append(...rows.toSorted((a, b) => compare(key(a), key(b), sign)));
}

function narrow() {
  const words = filter.value.toLowerCase().split(/\s+/);
  for (const row of rows) row.hidden = !words.every((word) => row.textContent.toLowerCase().includes(word));
  const shown = rows.filter((row) => !row.hidden).length;
  document.getElementById("shown").textContent = shown < rows.length ? `${shown} of ${rows.length}` : "";
}

// A question's page hands these back through its link to this one.
function passOn() {
  for (const link of document.querySelectorAll("#questions a, #contrasts a, #fans a")) link.search = choice;
}

function remember(changes) {
  for (const [name, value] of Object.entries(changes)) choice.set(name, value);
  passOn();
  if (location.protocol !== "about:") history.replaceState(null, "", `#${choice}`);
}

for (const button of buttons) {
  button.addEventListener("click", () => {
    const opposite = { ascending: "descending", descending: "ascending" };
    const order = opposite[button.parentElement.getAttribute("aria-sort")] ?? button.dataset.first;
    remember({ sort: button.dataset.sort, order });
    sort();
  });
}
filter.addEventListener("input", () => {
  narrow();
  remember({ filter: filter.value });
});
filter.value = choice.get("filter") ?? "";
sort();
narrow();
if (choice.size) passOn();
