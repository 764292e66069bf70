// Buttons and keys.

function onPress(name, act) {
  for (const button of document.querySelectorAll(`button[data-${name}]`)) {
    button.addEventListener("click", (event) => act(button.dataset[name], button, event));
  }
}

function toggle(key, button) {
  const wasHidden = state.hidden.delete(key);
  if (!wasHidden) state.hidden.add(key);
  button.setAttribute("aria-pressed", wasHidden);
  update({ hidden: state.hidden });
}

async function download(name, button) {
  const gzipped = new Blob([bytesOf(button.dataset.gzip)]).stream();
  const csv = await new Response(gzipped.pipeThrough(new DecompressionStream("gzip"))).blob();
  const href = URL.createObjectURL(new Blob([csv], { type: "text/csv" }));
  element("a", { href, download: name }).click();
}

// A notebook's frame has no clipboard, so the text is also selected, ready for Ctrl+C.
async function copy(id, button) {
  getSelection().selectAllChildren(byId(id));
  try {
    await navigator.clipboard.writeText(byId(id).textContent);
    button.textContent = "Copied";
  } catch {
    button.textContent = "Selected: now copy it";
  }
}

const views = {
  in: () => zoom(0.5),
  out: () => zoom(2),
  left: () => pan(-0.5),
  right: () => pan(0.5),
  all: () => zoom(Infinity),
};
const move = (rows) => select((rows > 0 ? state.last : state.selected) + rows);
const selectFork = (direction) => selectNext(state.model.forks.map((fork) => fork.row), direction);

onPress("zoom", (name) => views[name]());
onPress("move", (rows) => move(Number(rows)));
onPress("fork", (direction, _, event) => {
  selectFork(Number(direction));
  reveal(event);
});
onPress("outcome", (k, button) => toggle(Number(k), button));
onPress("layer", toggle);
onPress("download", download);
onPress("copy", copy);
onPress("model", (index) => update({ model: data.models[index] }));
onPress("position", (position, button) => {
  const row = rowAt(Number(position));
  if (button.closest("#sentences")) selectSentence(sentenceOf(row));
  else select(row);
  response.focus({ preventScroll: true });
  byId("text").scrollIntoView();
  reveal();
});

watch(["model"], () => {
  byId("fork-buttons").hidden = !state.model.forks.length;
  byId("cut-key").hidden = !state.model.cuts.length;
  for (const button of document.querySelectorAll("button[data-model]")) {
    button.setAttribute("aria-pressed", data.models[button.dataset.model] === state.model);
  }
});

const keys = {
  ArrowLeft: (event) => move(event.shiftKey ? -10 : -1),
  ArrowRight: (event) => move(event.shiftKey ? 10 : 1),
  Home: () => select(0),
  End: () => select(ROWS - 1),
  "+": views.in,
  "=": views.in,
  "-": views.out,
  0: views.all,
};
// These work wherever the focus is. The others would take the keys that scroll the page.
const pageKeys = { n: () => selectFork(1), p: () => selectFork(-1), "/": () => query.focus() };

document.addEventListener("keydown", (event) => {
  const isInside = response.contains(event.target) || event.target === chart;
  const act = pageKeys[event.key] ?? (isInside && keys[event.key]);
  if (!act || event.ctrlKey || event.metaKey || event.altKey || event.target === query) return;
  event.preventDefault();
  act(event);
  if (event.key !== "/") reveal();
});

addEventListener("beforeprint", () => {
  for (const details of document.querySelectorAll("#why details")) details.open = true;
});
