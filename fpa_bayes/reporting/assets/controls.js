// Buttons and keys.

function onPress(name, act) {
  for (const button of document.querySelectorAll(`button[data-${name}]`)) {
    button.addEventListener("click", () => act(button.dataset[name], button));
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

const views = {
  in: () => zoom(0.5),
  out: () => zoom(2),
  left: () => pan(-0.5),
  right: () => pan(0.5),
  all: () => zoom(Infinity),
};
const move = (rows) => select(state.selected + rows);

onPress("view", (name) => views[name]());
onPress("move", (rows) => move(Number(rows)));
onPress("outcome", (k, button) => toggle(Number(k), button));
onPress("layer", toggle);
onPress("download", download);
onPress("model", (index) => update({ model: data.models[index] }));
onPress("token", (token) => {
  select(rowAt(Number(token)));
  response.focus({ preventScroll: true });
  byId("explorer").scrollIntoView();
});

watch(["model"], () => {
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
  n: () => selectFork(1),
  p: () => selectFork(-1),
  "+": views.in,
  "=": views.in,
  "-": views.out,
  0: views.all,
};
for (const part of [response, chart]) {
  part.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || !(event.key in keys)) return;
    event.preventDefault();
    keys[event.key](event);
  });
}
