// Paints the curve on a canvas. A row's value is held over its tokens, so jumps are vertical.

const FONT = `12px ${getComputedStyle(document.body).fontFamily}`;
const WIDE_ENOUGH_FOR_TEXT = 13;

/** Where everything goes in a chart of this size, for the tokens in view. */
function layOut(width, height) {
  const [start, end] = state.view;
  const [left, right] = [(width < 480 ? 38 : 56) + axisRoom, width - 8];
  const pixels = (right - left) / (end - start);
  const [first, last] = [rowAt(start), rowAt(end - 1e-9)];
  const named = hasText && data.unit === "token" && pixels >= WIDE_ENOUGH_FOR_TEXT;
  const floor = height - (named ? 92 : 42);
  const [top, bottom, stripTop] = [30, floor - 60, floor - 32];
  return {
    width, height, left, right, top, bottom, stripTop, floor, first, last, named, scale: pixels,
    x: (position) => left + (position - start) * pixels,
    position: (x) => start + (x - left) / pixels,
    y: (value) => bottom - ((value - scale.low) / (scale.high - scale.low)) * (bottom - top),
  };
}

/** The rows in view as runs at least a pixel wide, so that drawing never outgrows the screen. */
function columns({ first, last, x }) {
  const runs = [];
  for (let row = first; row <= last; ) {
    const from = row;
    do row++;
    while (row <= last && x(edges[row]) - x(edges[from]) < 1);
    runs.push({ from, to: row, left: x(edges[from]), right: x(edges[row]) });
  }
  return runs;
}

/** The least, the greatest and the mean of `value(row)` in a run; NaN where it is never known. */
function summarise({ from, to }, value) {
  let [low, high, sum, count] = [Infinity, -Infinity, 0, 0];
  for (let row = from; row < to; row++) {
    const v = value(row);
    if (Number.isNaN(v)) continue;
    low = Math.min(low, v);
    high = Math.max(high, v);
    sum += v;
    count++;
  }
  return { low, high, mean: sum / count };
}

function stroke(pen, colour, width, dashes = []) {
  Object.assign(pen, { strokeStyle: colour, lineWidth: width, lineJoin: "round" });
  pen.setLineDash(dashes);
  pen.stroke();
}

function rule(pen, x1, y1, x2, y2, colour, dashes) {
  pen.beginPath();
  pen.moveTo(Math.round(x1) + 0.5, Math.round(y1) + 0.5);
  pen.lineTo(Math.round(x2) + 0.5, Math.round(y2) + 0.5);
  stroke(pen, colour, 1, dashes);
}

function write(pen, text, x, y, { align = "center", colour = theme.muted, turn = 0 } = {}) {
  pen.save();
  Object.assign(pen, { fillStyle: colour, textAlign: align, textBaseline: "middle" });
  pen.translate(x, y);
  pen.rotate(turn);
  pen.fillText(text, 0, 0);
  pen.restore();
}

/** Stripes, for a part that was not measured. */
function hatch(pen, left, right, top, bottom) {
  pen.save();
  pen.beginPath();
  pen.rect(left, top, right - left, bottom - top);
  pen.clip();
  pen.beginPath();
  for (let x = left - (bottom - top); x < right; x += 9) {
    pen.moveTo(x, bottom);
    pen.lineTo(x + bottom - top, top);
  }
  stroke(pen, `${theme.muted}40`, 1);
  pen.restore();
}

function pointAt(pen, x, y) {
  pen.fillStyle = theme.ink;
  pen.fill(new Path2D(`M${x} ${y} l-4 -6 h8 z`));
}

/** A line joins the known values, but never across a part that was not measured. */
function drawSteps(pen, box, runs, values, k, colour, width, dashes) {
  pen.beginPath();
  let isBroken = true;
  for (const run of runs) {
    const { mean } = summarise(run, (row) => values[row * K + k]);
    if (Number.isNaN(mean)) {
      isBroken ||= !isMeasured(run.from);
      continue;
    }
    const y = box.y(clamp(mean, scale.low, scale.high));
    pen[isBroken ? "moveTo" : "lineTo"](run.left, y);
    pen.lineTo(run.right, y);
    isBroken = false;
  }
  stroke(pen, colour, width, dashes);
}

function drawBand(pen, box, runs, k, low, high, opacity) {
  pen.beginPath();
  for (const run of runs) {
    const top = box.y(summarise(run, (row) => high[row * K + k]).high);
    const bottom = box.y(summarise(run, (row) => low[row * K + k]).low);
    pen.rect(run.left, top, run.right - run.left, bottom - top);
  }
  pen.fillStyle = colourOf(k) + opacity;
  pen.fill();
}

/** A fainter band with a dashed outline. An unknown outcome's own share has no worst case. */
function drawWorstCase(pen, box, runs, k) {
  const { model } = state;
  if (!runs.some(({ from }) => isDoubtful(model, from * K + k))) return;
  const ends = [model.worst_low, model.worst_high];
  drawBand(pen, box, runs, k, ...ends, "12");
  for (const end of ends) drawSteps(pen, box, runs, end, k, `${colourOf(k)}a0`, 0.7, [4, 3]);
}

/** A dot for each run: the first share that was sampled in it. */
function drawRaw(pen, box, runs, k) {
  const dots = [];
  for (const run of runs) {
    let row = run.from;
    while (row < run.to && Number.isNaN(data.raw[row * K + k])) row++;
    const value = clamp(data.raw[row * K + k], scale.low, scale.high);
    if (row < run.to) dots.push([box.x(edges[row] + 0.5), box.y(value)]);
  }
  const room = (box.right - box.left) / dots.length;
  const radius = clamp(room / 3, 1.2, 2.6);
  pen.beginPath();
  for (const [x, y] of dots) {
    pen.moveTo(x + radius, y);
    pen.arc(x, y, radius, 0, 2 * Math.PI);
  }
  pen.fillStyle = colourOf(k) + (room > 8 ? "90" : room > 2 ? "68" : "38");
  pen.fill();
}

function drawAxes(pen, box) {
  const { left, right, floor, stripTop } = box;
  for (const [value, label] of scale.ticks) {
    rule(pen, left, box.y(value), right, box.y(value), theme.grid);
    write(pen, label, left - 6, box.y(value), { align: "right" });
  }
  if (box.width >= 480) write(pen, scale.label, 7, (box.top + box.bottom) / 2, { turn: -Math.PI / 2 });
  rule(pen, left, stripTop, right, stripTop, theme.grid);
  rule(pen, left, floor, right, floor, theme.muted);
  write(pen, "1", left - 6, stripTop, { align: "right" });
  write(pen, "0", left - 6, floor, { align: "right" });
  write(pen, `Probability of a jump over ${data.minSize}`, left + 4, stripTop - 8, { align: "left" });

  const least = Math.max(64 / box.scale, 1);
  const power = 10 ** Math.floor(Math.log10(least));
  const every = power * [1, 2, 5, 10].find((factor) => power * factor >= least);
  const [start, end] = state.view;
  const numbersAt = box.named ? box.height - 26 : floor + 13;
  for (let tick = Math.ceil((start + FIRST - 0.5) / every) * every; tick - FIRST + 0.5 <= end; tick += every) {
    const x = box.x(tick - FIRST + 0.5);
    const label = data.isEpisode && tick === edges[ROWS] ? "end" : `${Math.abs(tick)}`;
    rule(pen, x, floor, x, floor + 4, theme.muted);
    write(pen, label, Math.min(x, box.width - 4 * label.length), numbersAt);
  }
  write(pen, FIRST ? `${UNIT} (the curve is from just before it)` : `Position in the response (${data.unit}s)`, (left + right) / 2, box.height - 7);
  for (let row = box.first; box.named && row <= box.last; row++) {
    const x = box.x(edges[row] + 0.5);
    const style = { align: "right", colour: theme.ink, turn: -0.9 };
    if (x >= left && x <= right) write(pen, oneLine(data.pieces[row], 9), x + 2, floor + 8, style);
  }
}

/** Shade each fork, and name the largest ones as far as there is room. */
function drawForks(pen, box) {
  const taken = [];
  for (const fork of state.model.forks) {
    const from = Math.max(box.x(fork.first), box.left);
    const to = Math.min(box.x(fork.last + 1), box.right);
    if (to <= from) continue;
    const [middle, width] = [(from + to) / 2, Math.max(to - from, 2)];
    pen.fillStyle = `${theme.ink}1a`;
    pen.fillRect(middle - width / 2, box.top, width, box.floor - box.top);
    pointAt(pen, middle, box.top - 3);

    const { label } = fork;
    const half = pen.measureText(label).width / 2;
    const x = clamp(middle, half, box.width - half);
    if (taken.every(([other, its]) => Math.abs(x - other) > half + its + 8)) {
      taken.push([x, half]);
      write(pen, label, x, box.top - 18, { colour: theme.ink });
    }
  }
}

function drawChart(pen, box) {
  const { model, hidden } = state;
  Object.assign(pen, { font: FONT, fillStyle: theme.paper });
  pen.fillRect(0, 0, box.width, box.height);
  drawAxes(pen, box);
  drawForks(pen, box);
  pen.save();
  pen.beginPath();
  pen.rect(box.left, 0, box.right - box.left, box.floor);
  pen.clip();

  const runs = columns(box);
  const shown = [...outcomes.keys()].filter((k) => !hidden.has(k) && !outcomes[k].rare);
  outcomes.forEach(({ rare }, k) => rare && drawSteps(pen, box, runs, model.mean, k, colourOf(k), 1));
  if (data.showsWorstCase && !hidden.has("worst")) for (const k of shown) drawWorstCase(pen, box, runs, k);
  for (const k of shown) drawBand(pen, box, runs, k, model.low, model.high, "38");
  for (const k of shown) if (!hidden.has("raw")) drawRaw(pen, box, runs, k);
  if (data.reference && !hidden.has("reference")) {
    for (const k of shown) drawSteps(pen, box, runs, data.reference, k, `${colourOf(k)}c0`, 0.7);
  }
  if (data.asRead && !hidden.has("read")) {
    for (const k of shown) drawSteps(pen, box, runs, data.asRead, k, colourOf(k), 1.1, [6, 4]);
  }
  if (data.forced && !hidden.has("forced")) {
    for (const k of shown) drawSteps(pen, box, runs, data.forced.mean, k, colourOf(k), 1.2, [2, 3]);
  }
  for (const k of shown) drawSteps(pen, box, runs, model.mean, k, colourOf(k), 1.8);
  for (const gap of data.gaps) {
    const [left, right] = gap.map((position) => clamp(box.x(position), box.left, box.right));
    pen.fillStyle = theme.paper;
    pen.fillRect(left, box.top - 2, right - left, box.bottom - box.top + 4);
    hatch(pen, left, right, box.top, box.floor);
    if (right - left > 90) write(pen, "not measured", (left + right) / 2, (box.top + box.bottom) / 2, { colour: theme.ink });
  }
  for (const cut of model.cuts) rule(pen, box.x(cut), box.top, box.x(cut), box.bottom, theme.muted, [4, 3]);

  pen.fillStyle = theme.ink;
  for (const run of runs) {
    const chance = Math.max(summarise(run, (row) => model.forkProbability[row]).high, 0);
    const height = chance * (box.floor - box.stripTop);
    pen.fillRect(run.left, box.floor - height, Math.max(run.right - run.left, 1.5), height);
  }
  pen.restore();
}
