// Sorts the table of questions by the column whose heading is pressed.

const table = document.getElementById("questions");
const collator = new Intl.Collator(undefined, { numeric: true });

function compare(a, b) {
  if ("name" in a) return collator.compare(a.name, b.name);
  return (Number(a.value) || 0) - (Number(b.value) || 0);
}

for (const button of table.tHead.querySelectorAll("button")) {
  button.addEventListener("click", () => {
    const heading = button.parentElement;
    const opposite = { ascending: "descending", descending: "ascending" };
    const order = opposite[heading.getAttribute("aria-sort")] ?? button.dataset.first;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);

    const sign = order === "ascending" ? 1 : -1;
    const key = (row) => row.cells[heading.cellIndex].dataset;
    const body = table.tBodies[0];
    body.append(...[...body.rows].sort((a, b) => sign * compare(key(a), key(b))));
  });
}
