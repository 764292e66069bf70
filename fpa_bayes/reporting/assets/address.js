// The page's address holds the selection, the zoom and the model, so that a link or a reload keeps them.

function followAddress() {
  const given = new URLSearchParams(location.hash.slice(1));
  const [start, end] = (given.get("view") ?? "").split("-").map(Number);
  if (end > start) showSpan(start, end - start);
  if (data.models[given.get("model")]?.mean) update({ model: data.models[given.get("model")] });
  const sentence = sentences.find(({ number }) => number === Number(given.get("sentence")));
  const position = Number.parseInt(given.get("position") ?? given.get("turn") - FIRST);
  if (sentence) selectSentence(sentence);
  else if (position >= 0 && (given.has("position") || given.has("turn"))) select(rowAt(position));
  else return;
  reveal();
}

function writeAddress() {
  const sentence = sentenceAt(state.selected, state.last);
  const parts = [sentence ? `sentence=${sentence.number}` : `${FIRST ? data.unit : "position"}=${edges[state.selected] + FIRST}`];
  if (state.view[0] > edges[0] || state.view[1] < edges[ROWS]) parts.push(`view=${state.view.map(Math.round).join("-")}`);
  if (state.model !== data.models[0]) parts.push("model=1");
  byId("link").href = `#${parts[0]}`;
  return `#${parts.join("&")}`;
}

// Inside a notebook the page has no address of its own.
if (location.protocol === "about:") byId("link").hidden = true;
else {
  followAddress();
  addEventListener("hashchange", followAddress);
  writeAddress();
  // Safari throws after 100 changes in a few seconds, which a held key reaches, so try again later.
  const remember = () => {
    try {
      history.replaceState(null, "", writeAddress());
    } catch {
      setTimeout(remember, 1000);
    }
  };
  watchers.push({ keys: ["selected", "view", "model"], show: remember });
}
