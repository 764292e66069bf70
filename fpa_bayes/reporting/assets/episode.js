// For a selected turn: what is known of it, and what the rollouts that began just before it did.

function actionTaken({ action, recorded, rollouts, groups }, total) {
  const colour = ({ outcome }) => (outcome < 0 ? "var(--muted)" : cssColour(outcome));
  const bar = groups.map((group) => element("span", { style: `flex:${group.rollouts} 0 0;background:${colour(group)}` }));
  const ends = groups.map((group) => `${group.label} (${group.rollouts})`).join(", ");
  const examples = groups.filter(({ example, log }) => example || log).map((group) =>
    element(
      "p",
      { className: "rollout", style: `border-color:${colour(group)}` },
      element("b", {}, group.label),
      `\n${group.example}`,
      small(group.log && `\nLog: ${group.log}`),
    ),
  );
  const summary = element(
    "summary",
    {},
    element("code", { title: action }, oneLine(action, 140) || "(an empty message)"),
    recorded ? element("span", { className: "badge pass" }, "as recorded") : "",
    element("div", { className: "stack", style: `width:${(100 * rollouts) / total}%` }, ...bar),
    small(`${rollouts} of ${total}, ending in ${ends}`),
  );
  return element("details", {}, summary, ...examples);
}

if (hasTurns) {
  // Tab goes only through the selected turn's folds, since an episode can have hundreds.
  const setTabStops = (part, index) => part.querySelectorAll("summary").forEach((each) => (each.tabIndex = index));
  let reachable = pieces;
  watch(["selected"], () => {
    const row = state.selected;
    for (const piece of reachable) setTabStops(piece, -1);
    reachable = [pieces[row]];
    setTabStops(pieces[row], 0);

    const actions = data.actions[row] ?? [];
    const total = startedAt(row);
    byId("instead-here").hidden = !actions.length;
    byId("actions").replaceChildren(...actions.map((each) => actionTaken(each, total)));
    byId("notes").replaceChildren(...(data.notes[row] ?? []).map(([, said]) => element("p", {}, said)));
  });
}
