// The fit's numbers, and the ways to write them. The page joins its scripts into one module.

const byId = (id) => document.getElementById(id);
const bytesOf = (base64) => Uint8Array.from(atob(base64), (letter) => letter.charCodeAt(0));

function unpack(base64) {
  const text = atob(base64);
  const shares = new Float32Array(text.length / 2);
  for (let i = 0; i < shares.length; i++) {
    const code = text.charCodeAt(2 * i) | (text.charCodeAt(2 * i + 1) << 8);
    shares[i] = code === 65535 ? NaN : code / 65534;
  }
  return shares;
}

function unpackFields(owner, names) {
  for (const name of names) owner[name] &&= unpack(owner[name]);
}

const data = JSON.parse(byId("payload").textContent);
unpackFields(data, ["raw", "reference"]);
unpackFields(data.branches, ["mean", "low", "high", "probability", "effect"]);
for (const model of data.models) {
  unpackFields(model, ["mean", "low", "high", "step", "forkProbability"]);
}

// Row r stands for the tokens from edges[r] up to edges[r + 1].
const { edges, outcomes } = data;
const ROWS = edges.length - 1;
const K = outcomes.length;

const clamp = (value, low, high) => Math.min(Math.max(value, low), high);

function rowAt(token) {
  let [low, high] = [0, ROWS - 1];
  while (low < high) {
    const middle = (low + high + 1) >> 1;
    if (edges[middle] <= token) low = middle;
    else high = middle - 1;
  }
  return low;
}

/** The outcomes worth listing at entry `index` of `means`: the coloured ones, and any over 2%. */
function notable(means, index) {
  return [...outcomes.keys()].filter((k) => !outcomes[k].rare || means[index * K + k] > 0.02);
}

function percent(share) {
  if (Number.isNaN(share)) return "–";
  return share < 0.005 ? "<1%" : share > 0.995 ? ">99%" : `${Math.round(100 * share)}%`;
}

const whole = (share) => (Number.isNaN(share) ? "–" : `${Math.round(100 * share)}%`);
const range = (low, high) => (high < 0.005 || low > 0.995 ? "" : `(${Math.round(100 * low)}–${whole(high)})`);
const sized = ([size, low, high]) => `${size.toFixed(2)} (${low.toFixed(2)}–${high.toFixed(2)})`;
const span = (first, last) => (first === last ? `${first}` : `${first}–${last}`);

function oneLine(text, longest) {
  const letters = [...text.replaceAll("\n", "↵").replaceAll("\t", "⇥")];
  return letters.length > longest ? `${letters.slice(0, longest - 1).join("")}…` : letters.join("");
}

function rowTitle(row, longest) {
  const [first, last] = [edges[row], edges[row + 1] - 1];
  const text = data.pieces[row] && ` “${oneLine(data.pieces[row], longest)}”`;
  return `${first === last ? "Token" : "Tokens"} ${span(first, last)}${text}`;
}

/** An element. Strings among its children become text, never markup. */
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const swatch = (k) => element("span", { className: "swatch", style: `background:${outcomes[k].colour}` });
