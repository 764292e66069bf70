// Finding words in the response. A match may run over several tokens.

const query = byId("search");
const turnTexts = hasTurns ? pieces.map((piece) => [...piece.querySelectorAll("div.said span, .whole")].map((each) => each.textContent).join("\n")) : [];
const wholeText = data.pieces.join("");
const offsets = [0];
for (const text of data.pieces) offsets.push(offsets.at(-1) + text.length);
const rowOfOffset = (offset) => lastWhere(ROWS, (row) => offsets[row] <= offset);

function sought() {
  const words = query.value.trim().split(/\s+/).map((word) => word.replace(/[\\^$.*+?()[\]{}|]/g, "\\$&"));
  return new RegExp(words.join("\\s+") || "(?!)", "gi");
}

/** The first and last row of each match. A turn is searched whole, with all that is folded. */
function spansOf(pattern) {
  if (hasTurns) return turnTexts.flatMap((text, row) => (text.search(pattern) < 0 ? [] : [[row, row]]));
  return [...wholeText.matchAll(pattern)].map((match) => [match.index, match.index + match[0].length - 1].map(rowOfOffset));
}

function search() {
  const spans = spansOf(sought());
  for (const piece of response.querySelectorAll(".match")) piece.classList.remove("match");
  for (const [first, last] of spans) for (const piece of pieces.slice(first, last + 1)) piece.classList.add("match");
  update({ matches: [...new Set(spans.map(([first]) => first))] });
  if (!state.matches.includes(state.selected)) selectNext(state.matches, 1);
}

query.addEventListener("input", search);
query.addEventListener("keydown", (event) => {
  if (event.key === "Enter") {
    selectNext(state.matches, event.shiftKey ? -1 : 1);
    for (const fold of pieces[state.selected].querySelectorAll("details")) fold.open ||= sought().test(fold.textContent);
    reveal();
  }
  if (event.key === "Escape") response.focus({ preventScroll: true });
});
query.hidden = !hasText;

watch(["matches", "selected"], () => {
  const [count, index] = [state.matches.length, state.matches.indexOf(state.selected)];
  const said = index < 0 ? `${count || "none"} found` : `${index + 1} of ${count}`;
  byId("matches").textContent = query.value.trim() ? said : "";
});
