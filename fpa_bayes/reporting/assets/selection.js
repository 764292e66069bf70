// The panel about the selected text: the curve there, its branches, and example rollouts.

const { branches } = data;
const forcedBranches = new Set(branches.forced);
const LEAST_LISTED_SHARE = 0.05;

const small = (text) => element("small", {}, text);
const cell = (...children) => element("td", {}, ...children);

function fillTable(id, headings, rows) {
  const head = element("tr", {}, ...headings.map((name) => element("th", { scope: "col" }, name)));
  const body = rows.map((cells) => element("tr", {}, ...cells));
  byId(id).replaceChildren(element("thead", {}, head), element("tbody", {}, ...body));
}

/** The largest fork that the selection touches. */
const selectedFork = () =>
  state.model.forks.find(({ first, last }) => first <= edges[state.last] && edges[state.selected] <= last);

// Beside an episode's actions, the count is theirs, without the rollouts of any edit.
const startedAt = (row) => data.actions[row]?.reduce((sum, { rollouts }) => sum + rollouts, 0) ?? data.rollouts[row];

function verdict(row, last) {
  if (last > row) return selectedFork() ? `It holds a fork, at ${rowTitle(selectedFork().row, 40).replace(/./, (c) => c.toLowerCase())}.` : "";
  const { step, forkProbability } = state.model;
  const count = startedAt(row);
  const sampled = `${count ? count.toLocaleString("en") : "No"} rollout${count === 1 ? "" : "s"} started here.`;
  if (!isMeasured(row)) return `This part was not measured. ${sampled}`;
  if (!isMeasured(row + 1)) return `The last ${row + 1 < ROWS ? "measured " : ""}position. ${sampled}`;
  const chance = `exceeds ${data.minSize} with probability ${percent(forkProbability[row])}`;
  return `${selectedFork()?.told ?? `The curve moves by ${decimal(step[row])}; the jump ${chance}.`} ${sampled}`;
}

function showValues(row, last) {
  const { mean } = state.model;
  const next = Math.min(last + 1, ROWS - 1);
  const rows = next > row && isMeasured(next) ? [row, next] : [row];
  const listed = [...new Set(rows.flatMap((each) => notable(mean, each)))];
  const estimate = (i) => cell(`${estimated(mean[i])} `, small(range(state.model, i, "\nworst case\n")));
  const seen = Object.entries({ Raw: data.raw, Reference: data.reference }).filter(([, values]) => values);
  fillTable(
    "values",
    ["Outcome", ...seen.map(([name]) => `${name}\nbefore`), "Before", "After"].slice(0, 1 + seen.length + rows.length),
    listed.map((k) => [
      element("td", { title: outcomes[k].whole }, swatch(k), outcomes[k].label),
      ...seen.map(([, values]) => cell(observed(values[row * K + k]))),
      ...rows.map((each) => estimate(each * K + k)),
    ]),
  );
}

function figuresOf(branch, k) {
  const at = branch * K + k;
  return `${estimated(branches.mean[at])} ${range(branches, at, "\nworst case ")}`;
}

/** A branch's outcomes as a bar, with the larger ones spelled out under it. */
function sharesOf(branch) {
  const share = (k) => branches.mean[branch * K + k];
  const bar = [...outcomes.keys()].map((k) => element("span", { style: `flex:${share(k)} 0 0;background:${cssColour(k)}` }));
  const larger = notable(branches.mean, branch).filter((k) => share(k) >= LEAST_LISTED_SHARE);
  const words = larger.map((k) => small(`${outcomes[k].label}: ${figuresOf(branch, k)}`));
  return element("td", { className: "leads" }, element("div", { className: "stack" }, ...bar), ...words);
}

function branchesOf(row) {
  const [first, end] = branches.starts.slice(row, row + 2);
  return Array.from({ length: end - first }, (_, offset) => first + offset);
}

function showBranches(row) {
  // A position's only branch is the curve itself.
  byId("branching").hidden = branchesOf(row).length < 2 || state.last > row;
  byId("longer").hidden = edges[row + 1] - edges[row] === 1;
  fillTable(
    "branches",
    ["Begins with", "Rollouts", leadsHeading, "Effect"],
    branchesOf(row).map((branch) => {
      const written = branches.slot[branch] === branches.baseSlot[row];
      const effect = branches.effect.mean[branch];
      const chance = forcedBranches.has(branch) ? "forced" : `chance ${percent(branches.probability[branch])}`;
      const facts = [written && "written", !chance.endsWith("–") && chance].filter(Boolean);
      return [
        cell(branches.token[branch] || "–", small(`\n${facts.join(", ")}`)),
        cell(branches.rollouts[branch].toLocaleString("en")),
        leads(branch),
        Number.isNaN(effect) ? cell("–") : cell(decimal(effect), small(`\n${range(branches.effect, branch, "\nworst case\n", between)}`)),
      ];
    }),
  );
}

function showExamples(row) {
  const parts = branchesOf(row).flatMap((branch) => {
    const examples = data.examples[`${row},${branches.slot[branch]}`] ?? [];
    const lines = examples.map(([k, label, text]) =>
      element(
        "p",
        { className: "rollout", style: `border-color:${k < 0 ? "" : cssColour(k)}` },
        element("b", {}, label),
        text || small("(the response ends here)"),
      ),
    );
    const title = `Example rollouts ${branches.token[branch] ? `from ${branches.token[branch]}` : ""}`;
    return lines.length ? [element("h3", {}, title), ...lines] : [];
  });
  byId("examples").replaceChildren(...(state.last > row ? [] : parts));
}

watch(["selected", "model"], () => {
  const { selected: row, last } = state;
  const text = data.pieces.slice(row, last + 1).join("");
  const isLong = text.length > LONG_PIECE || last > row || hasTurns;
  byId("selected").textContent = isLong ? rowName(row, last) : rowTitle(row, Infinity);
  byId("piece").textContent = isLong && !hasTurns ? text.trim() : "";
  byId("verdict").textContent = verdict(row, last);
  byId("importance").textContent = sentenceOf(row)?.told ?? "";
  byId("to-why").hidden = !byId(`why-${edges[selectedFork()?.row]}`);
  byId("curve-here").hidden = !isMeasured(row);
  const k = outcomes.findIndex((_, each) => data.forced?.mean[row * K + each] >= -Infinity);
  const i = row * K + k;
  byId("forced").textContent = k < 0 ? "" : `Made to answer before this text, the model gives ${outcomes[k].label}: ${estimated(data.forced.mean[i])} ${range(data.forced, i)}.`;
  showValues(row, last);
  showBranches(row);
  showExamples(row);
});

byId("to-why").addEventListener("click", () => {
  const why = byId(`why-${edges[selectedFork().row]}`);
  why.open = true;
  why.scrollIntoView();
});
