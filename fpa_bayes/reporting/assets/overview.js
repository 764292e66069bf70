// A strip of the whole response: its steps, forks and matches, and the part that the text box shows.

const overview = byId("overview");
const overviewX = (position) => ((position - edges[0]) / (edges[ROWS] - edges[0])) * overview.clientWidth;

function paintOverview() {
  overview.hidden = response.scrollHeight <= response.clientHeight + 1;
  const [width, height] = [overview.clientWidth, overview.clientHeight];
  const pen = cleared(overview, width, height);
  const bar = (from, to, top, bottom, colour) => {
    pen.fillStyle = colour;
    pen.fillRect(overviewX(from), top, Math.max(overviewX(to) - overviewX(from), 2), bottom - top);
  };
  const rowAtHeight = (top) => lastWhere(ROWS, (row) => pieces[row].offsetTop <= top);
  const [first, last] = [response.scrollTop, response.scrollTop + response.clientHeight].map(rowAtHeight);
  bar(edges[first], edges[last + 1], 0, height, `${theme.muted}38`);
  for (const [from, to] of data.gaps) hatch(pen, overviewX(from), overviewX(to), 0, height);
  const { step } = state.model;
  const tallest = step.reduce((most, size) => (size > most ? size : most), data.minSize);
  for (let row = 0; row < ROWS; row++) {
    const { strength, gainer } = stepAfter(state.model, row);
    if (strength) bar(edges[row], edges[row + 1], height - (step[row] / tallest) * (height - 9), height, colourOf(gainer));
  }
  for (const row of state.matches) bar(edges[row], edges[row] + 1, 0, 8, theme.match);
  bar(edges[state.selected] + 0.5, edges[state.selected] + 0.5, 0, height, theme.ink);
  for (const fork of state.model.forks) pointAt(pen, overviewX(edges[fork.row] + 0.5), 7);
}

function onOverview(event) {
  if (event.buttons !== 1) return;
  const fork = state.model.forks.find(({ row }) => Math.abs(overviewX(edges[row]) - event.offsetX) < SNAP_TO_FORK);
  select(fork?.row ?? rowAt(edges[0] + (event.offsetX / overview.clientWidth) * (edges[ROWS] - edges[0])));
  reveal(event);
}

watch(["model", "selected", "matches", "theme"], paintOverview);
response.addEventListener("scroll", paintOverview);
new ResizeObserver(paintOverview).observe(response);
overview.addEventListener("pointerdown", onOverview);
overview.addEventListener("pointermove", onOverview);
