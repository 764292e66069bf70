// The fit's numbers, and the ways to find things in them. The page joins its scripts into one module.

const byId = (id) => document.getElementById(id);
const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

function unpack([unit, zero, base64]) {
  const text = atob(base64);
  const values = new Float64Array(text.length / 2);
  for (let i = 0; i < values.length; i++) {
    const code = text.charCodeAt(2 * i) | (text.charCodeAt(2 * i + 1) << 8);
    values[i] = code === 65535 ? NaN : (code - zero) * unit;
  }
  return values;
}

function unpackFields(owner, names) {
  for (const name of names) owner[name] &&= unpack(owner[name]);
}

const data = JSON.parse(byId("payload").textContent);
unpackFields(data, ["raw", "asRead", "reference"]);
const ESTIMATES = ["mean", "low", "high", "worst_low", "worst_high"];
if (data.forced) unpackFields(data.forced, ESTIMATES);
unpackFields(data.branches, [...ESTIMATES, "probability"]);
unpackFields(data.branches.effect, ESTIMATES);
for (const model of data.models) unpackFields(model, [...ESTIMATES, "step", "forkProbability"]);

// Row r stands for the tokens, or characters, from edges[r] up to edges[r + 1].
const { edges, outcomes, scale, sentences } = data;
const ROWS = edges.length - 1;
const K = outcomes.length;
const UNIT = data.unit[0].toUpperCase() + data.unit.slice(1);
const FIRST = data.first; // the number of what begins at position 0

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

/** The last of `count` indices that passes `test`, or the first if none does. */
function lastWhere(count, test) {
  let [low, high] = [0, count - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (test(middle)) low = middle;
    else high = middle - 1;
  }
  return low;
}

const rowAt = (position) => lastWhere(ROWS, (row) => edges[row] <= position);
const isMeasured = (row) => row < ROWS && !Number.isNaN(data.models[0].mean[row * K]);

function sentenceOf(row) {
  const sentence = sentences[lastWhere(sentences.length, (i) => sentences[i].start <= edges[row])];
  return sentence?.start <= edges[row] && !(data.isEpisode && row === ROWS - 1) ? sentence : undefined;
}

/** The outcomes worth listing at entry `index` of `means`, the likeliest first. */
function notable(means, index) {
  const mean = (k) => means[index * K + k];
  return [...outcomes.keys()].filter((k) => !outcomes[k].rare || mean(k) > 0.02).sort((a, b) => mean(b) - mean(a));
}

function oneLine(text, longest) {
  const letters = [...text.replaceAll("\n", "↵").replaceAll("\t", "⇥")];
  return letters.length > longest ? `${letters.slice(0, longest - 1).join("")}…` : letters.join("");
}

/** The sentence that these rows make up, if they do. A lone token goes by its own name. */
function sentenceAt(row, lastRow) {
  const sentence = sentenceOf(row);
  const isWhole = sentence?.start === edges[row] && sentence.end === edges[lastRow + 1];
  return isWhole && (lastRow > row || data.unit === "character") ? sentence : undefined;
}

function rowName(row, lastRow = row) {
  if (data.isEpisode && row === ROWS - 1) return "The end";
  const [first, last] = [edges[row] + FIRST, edges[lastRow + 1] - 1 + FIRST];
  const sentence = sentenceAt(row, lastRow);
  if (sentence) return `Sentence ${sentence.number}`;
  return first === last ? `${UNIT} ${first}` : `${UNIT}s ${first}–${last}`;
}

const rowTitle = (row, longest) => rowName(row) + (data.pieces[row] && ` “${oneLine(data.pieces[row], longest)}”`);

/** An element. Strings among its children become text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const cssColour = (k) => `light-dark(${outcomes[k].colour}, ${outcomes[k].onDark})`;
const swatch = (k) => element("span", { className: "swatch", style: `background:${cssColour(k)}` });
