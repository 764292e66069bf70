// What the reader has chosen. Each part of the page watches the keys that it shows.

const state = {
  model: data.models[0],
  selected: data.focus,
  hovered: null,
  view: [edges[0], edges[ROWS]],
  hidden: new Set(), // outcomes by index, and layers by name
};
const watchers = [];

function watch(keys, show) {
  watchers.push({ keys, show });
  show();
}

function update(changes) {
  Object.assign(state, changes);
  for (const { keys, show } of watchers) if (keys.some((key) => key in changes)) show();
}

const NARROWEST_VIEW = 8;
const fitting = (width) => clamp(width, NARROWEST_VIEW, edges[ROWS] - edges[0]);

/** Show `width` tokens from `start` on, as far as the response has them. */
function showTokens(start, width) {
  width = fitting(width);
  start = clamp(start, edges[0], edges[ROWS] - width);
  update({ view: [start, start + width] });
}

function zoom(factor, around = edges[state.selected] + 0.5) {
  const [start, end] = state.view;
  const centre = around >= start && around <= end ? around : (start + end) / 2;
  const width = fitting((end - start) * factor);
  showTokens(centre - ((centre - start) / (end - start)) * width, width);
}

function pan(share) {
  const [start, end] = state.view;
  showTokens(start + share * (end - start), end - start);
}

function select(row) {
  row = clamp(row, 0, ROWS - 1);
  const [start, end] = state.view;
  if (edges[row + 1] <= start || edges[row] >= end) {
    showTokens(edges[row] + 0.5 - (end - start) / 2, end - start);
  }
  update({ selected: row });
}

/** Select the next fork in this direction, going round at the end. */
function selectFork(direction) {
  const rows = state.model.forks.map((fork) => fork.row).sort((a, b) => direction * (a - b));
  if (rows.length) select(rows.find((row) => direction * (row - state.selected) > 0) ?? rows[0]);
}
