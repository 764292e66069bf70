// The chart's two canvases, and what a pointer does on them. The cursor has its own, so that
// hovering never repaints the curve.

const chart = byId("chart");
const LEAST_DRAG = 8;
const SNAP_TO_FORK = 5;
let box;
let drag = null;

function cleared(canvas, width, height) {
  const ratio = window.devicePixelRatio;
  [canvas.width, canvas.height] = [Math.round(width * ratio), Math.round(height * ratio)];
  const pen = canvas.getContext("2d");
  pen.scale(ratio, ratio);
  return pen;
}

function paintCursor() {
  const pen = cleared(byId("cursor"), box.width, box.height);
  const height = box.floor - box.top;
  const { hovered, selected } = state;
  for (const [row, last, colour] of [[hovered, hovered, `${theme.muted}80`], [selected, state.last, theme.ink]]) {
    if (row === null || last < box.first || row > box.last) continue;
    const from = Math.max(box.x(edges[row]), box.left);
    const to = Math.min(box.x(edges[last + 1]), box.right);
    pen.beginPath();
    pen.rect(from, box.top, to - from, height);
    stroke(pen, colour, 0.7);
  }
  if (drag?.moved) {
    pen.fillStyle = `${theme.muted}30`;
    pen.fillRect(drag.from, box.top, drag.to - drag.from, height);
  }
}

function paint() {
  box = layOut(chart.clientWidth, chart.clientHeight);
  drawChart(cleared(byId("plot"), box.width, box.height), box);
  paintCursor();
  chart.dataset.shown = state.view;
}

function showTip() {
  const [tip, row, { mean }] = [byId("tip"), state.hovered, state.model];
  tip.hidden = row === null || row < box.first || row > box.last;
  if (tip.hidden) return;
  const lines = (isMeasured(row) ? notable(mean, row) : []).map((k) => {
    const i = row * K + k;
    const figures = `  ${estimated(mean[i])} ${range(state.model, i)}`;
    return element("div", {}, swatch(k), outcomes[k].label, figures);
  });
  tip.replaceChildren(element("b", {}, rowTitle(row, 20)), ...(lines.length ? lines : ["\nnot measured"]));
  const x = clamp(box.x(edges[row] + 0.5), box.left, box.right);
  const onLeft = x > box.width / 2;
  tip.style.left = onLeft ? "" : `${x + 18}px`;
  tip.style.right = onLeft ? `${box.width - x + 18}px` : "";
}

watch(["model", "view", "hidden", "theme"], paint);
watch(["selected", "hovered"], paintCursor);
watch(["hovered", "view"], showTip);
new ResizeObserver(paint).observe(chart);

const pointerX = (event) => clamp(event.clientX - chart.getBoundingClientRect().left, box.left, box.right);

/** The row under the pointer. Where tokens are too narrow to aim at, a fork nearby wins. */
function rowUnder(x) {
  const distance = (fork) => Math.abs(box.x(edges[fork.row] + 0.5) - x);
  const near = state.model.forks.filter((fork) => distance(fork) < SNAP_TO_FORK);
  if (box.scale < SNAP_TO_FORK && near.length) return near.sort((a, b) => distance(a) - distance(b))[0].row;
  return clamp(rowAt(box.position(x)), box.first, box.last);
}

chart.addEventListener("pointerdown", (event) => {
  if (event.button) return;
  drag = { from: pointerX(event), to: pointerX(event), moved: false };
  chart.setPointerCapture(event.pointerId);
});
chart.addEventListener("pointermove", (event) => {
  if (drag) {
    drag.to = pointerX(event);
    drag.moved = Math.abs(drag.to - drag.from) > LEAST_DRAG;
  }
  update({ hovered: drag?.moved ? null : rowUnder(pointerX(event)) });
});
chart.addEventListener("pointerup", (event) => {
  if (!drag) return;
  const { from, to, moved } = drag;
  drag = null;
  if (moved) return showSpan(box.position(Math.min(from, to)), Math.abs(to - from) / box.scale);
  select(rowUnder(to));
  reveal(event);
});
for (const name of ["pointerleave", "pointercancel"]) {
  chart.addEventListener(name, () => {
    drag = null;
    update({ hovered: null });
  });
}
chart.addEventListener("dblclick", () => zoom(Infinity));

// A plain turn of the wheel still scrolls the page.
function onWheel(event) {
  if (event.ctrlKey || event.metaKey) {
    zoom(Math.exp(clamp(event.deltaY, -40, 40) / 100), box.position(pointerX(event)));
  } else if (Math.abs(event.deltaX) > Math.abs(event.deltaY)) pan(event.deltaX / box.width);
  else return;
  event.preventDefault();
}
chart.addEventListener("wheel", onWheel, { passive: false });
