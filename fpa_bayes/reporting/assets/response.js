// The response as text, each piece coloured by the step that the curve takes after it.

// In units of the least jump that counts as a fork.
const FAINTEST_STEP = 0.1;
const STRONGEST_STEP = 3;
const LONG_PIECE = 30; // a whole sentence needs less ink than a token to stand out
const BLOCK = 300;

const response = byId("response");
const hasTurns = response.querySelector(".turn") !== null;
const hasText = data.pieces.some(Boolean);

/** The text with its empty lines closed up, so that more of the response is in view. */
function compact(text) {
  const parts = text.split(/(?<=\n)(\n+)/);
  return parts.map((part, i) => (i % 2 ? element("span", { hidden: true }, part) : part));
}

/** A browser repaints a whole block when one piece changes, so a long response is made of several. */
function writeResponse() {
  let block = response.appendChild(element("div", {}, element("span", { className: "unmeasured" }, data.textBefore)));
  let inBlock = 0;
  return data.pieces.map((text, row) => {
    const piece = block.appendChild(element("span", {}, ...(hasText ? compact(text) : [`${edges[row] + FIRST}`])));
    piece.dataset.row = row;
    if (!hasText) piece.className = "numbered";
    else if (!text) piece.className = "blank";
    else if (/^\s*\n/.test(text) && !text.trim()) piece.className = "break";
    piece.classList.toggle("long", text.length > LONG_PIECE);
    // A block ends at a line's end if there is one, and else after a sentence.
    const size = ++inBlock / BLOCK;
    if ((size > 1 && text.endsWith("\n")) || (size > 3 && text.endsWith(".")) || size > 5) {
      block = response.appendChild(element("div"));
      inBlock = 0;
    }
    return piece;
  });
}

// An episode's turns come with the page.
const pieces = hasTurns ? [...response.querySelectorAll("[data-row]")] : writeResponse();
pieces.forEach((piece, row) => piece.classList.toggle("unmeasured", !isMeasured(row)));
for (const row of data.branches.decisive) pieces[row].classList.add("decisive");

/** How strongly to show the step after a row, from 0 to 1, and the outcome that gains by it. */
function stepAfter(model, row) {
  const size = model.step[row] / data.minSize;
  if (!(size >= FAINTEST_STEP)) return { strength: 0 };
  const gain = (k) => model.mean[(row + 1) * K + k] - model.mean[row * K + k];
  const gainer = outcomes.reduce((best, _, k) => (gain(k) > gain(best) ? k : best), 0);
  return { strength: Math.min(size / STRONGEST_STEP, 1) ** 0.8, gainer: gain(gainer) < 0 ? FALL : gainer };
}

function tint(model, row) {
  const { strength, gainer } = stepAfter(model, row);
  const most = hasTurns || data.pieces[row].length > LONG_PIECE ? 110 : 150;
  return strength ? colourOf(gainer) + Math.round(most * strength).toString(16).padStart(2, "0") : "";
}

watch(["model", "theme"], () => {
  const inFork = new Uint8Array(ROWS);
  for (const fork of state.model.forks) inFork.fill(1, rowAt(fork.first), rowAt(fork.last) + 1);
  pieces.forEach((piece, row) => {
    (hasTurns ? piece.firstElementChild : piece).style.backgroundColor = tint(state.model, row);
    piece.classList.toggle("fork", inFork[row] === 1);
  });
});

for (const key of ["selected", "hovered"]) {
  let marked = [];
  watch([key], () => {
    for (const piece of marked) piece.classList.remove(key);
    marked = state[key] === null ? [] : pieces.slice(state[key], (key === "selected" ? state.last : state[key]) + 1);
    for (const piece of marked) piece.classList.add(key);
    if (key === "selected") response.classList.toggle("several", marked.length > 1);
  });
}

// Only the box scrolls, so that the page stays where the reader has it.
watch(["selected"], () => {
  if (state.byPointer) return;
  const [{ offsetTop }, last] = [pieces[state.selected], pieces[state.last]];
  const height = last.offsetTop + last.offsetHeight - offsetTop;
  // An episode's box is tall, and its foot may lie below the window.
  const inWindow = hasTurns ? innerHeight - response.getBoundingClientRect().top : Infinity;
  const [top, room] = [offsetTop - response.scrollTop, Math.max(Math.min(response.clientHeight, inWindow) - height, 0)];
  if (top < 0 || top > room) response.scrollTop += top - Math.min(room / 2, 120);
});

const rowOf = (event) => {
  const piece = event.target.closest("[data-row]");
  return piece && Number(piece.dataset.row);
};
response.addEventListener("click", (event) => {
  if (rowOf(event) === null) return;
  select(rowOf(event), { byPointer: true });
  // On a phone the panel would cover a fold that has just been opened.
  if (!event.target.closest("details")) reveal(event);
});
response.addEventListener("mouseover", (event) => update({ hovered: rowOf(event) }));
response.addEventListener("mouseleave", () => update({ hovered: null }));
