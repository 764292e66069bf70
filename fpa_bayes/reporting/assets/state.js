// What the reader has chosen. Each part of the page watches the keys that it shows.

const state = {
  model: data.models[0],
  selected: data.focus,
  last: data.focus, // the selection's last row: a sentence may have many
  byPointer: false, // whether it was chosen in the text, which must then stay where it is
  hovered: null,
  view: [edges[0], edges[ROWS]],
  matches: [], // the rows where the search's words begin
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

/** Show `width` positions from `start` on, as far as the response has them. */
function showSpan(start, width) {
  width = fitting(width);
  start = clamp(start, edges[0], edges[ROWS] - width);
  update({ view: [start, start + width] });
}

function zoom(factor, around = edges[state.selected] + 0.5) {
  const [start, end] = state.view;
  const centre = around >= start && around <= end ? around : (start + end) / 2;
  const width = fitting((end - start) * factor);
  showSpan(centre - ((centre - start) / (end - start)) * width, width);
}

function pan(share) {
  const [start, end] = state.view;
  showSpan(start + share * (end - start), end - start);
}

function select(row, { last, byPointer = false } = {}) {
  row = clamp(row, 0, ROWS - 1);
  const [start, end] = state.view;
  if (edges[row + 1] <= start || edges[row] >= end) {
    showSpan(edges[row] + 0.5 - (end - start) / 2, end - start);
  }
  update({ selected: row, last: last ?? row, byPointer });
}

const selectSentence = ({ start, end }) => select(rowAt(start), { last: rowAt(FIRST ? start : end - 1) });

/** Select the next of `rows` in this direction, going round at the end. */
function selectNext(rows, direction) {
  const ordered = rows.toSorted((a, b) => direction * (a - b));
  if (rows.length) select(ordered.find((row) => direction * (row - state.selected) > 0) ?? ordered[0]);
}

// A canvas knows nothing of the style sheet, so it is handed the colours of the theme in force.
const prefersDark = matchMedia("screen and (prefers-color-scheme: dark)");
const THEMES = {
  light: { paper: "#ffffff", ink: "#1d2129", muted: "#5a6270", grid: "#e9ebef", match: "#d9a400" },
  dark: { paper: "#15181d", ink: "#e4e7ec", muted: "#a0a8b5", grid: "#2b303a", match: "#f0c648" },
};
let theme;
const FALL = -1; // in place of an outcome, where a number's mean falls
const colourOf = (k) => (k === FALL ? scale.fall : outcomes[k])[theme === THEMES.dark ? "onDark" : "colour"];

// A browser that forces dark pages changes the colours without matching `prefersDark`.
const isPaperDark = () => Number(getComputedStyle(document.body).backgroundColor.match(/\d+/)[0]) < 128;

function useTheme(isDark = isPaperDark()) {
  theme = isDark ? THEMES.dark : THEMES.light;
  update({ theme });
}
useTheme();
prefersDark.addEventListener("change", () => useTheme());
addEventListener("beforeprint", () => useTheme(false));
addEventListener("afterprint", () => requestAnimationFrame(() => useTheme()));
