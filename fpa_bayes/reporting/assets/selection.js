// The panel about the selected text: the curve there, its branches, and example rollouts.

const { branches } = data;
const forcedBranches = new Set(branches.forced);
const LEAST_LISTED_SHARE = 0.05;

const small = (text) => element("small", { className: text.includes(";\n") ? "lines" : "" }, text);
const cell = (...children) => element("td", {}, ...children);

function fillTable(id, headings, rows) {
  const head = element("tr", {}, ...headings.map((name) => element("th", { scope: "col" }, name)));
  const body = rows.map((cells) => element("tr", {}, ...cells));
  byId(id).replaceChildren(element("thead", {}, head), element("tbody", {}, ...body));
}

const forkAt = (row) => state.model.forks.find(({ first, last }) => first <= edges[row] && edges[row] <= last);

function verdict(row) {
  const { step, forkProbability } = state.model;
  const count = data.rollouts[row];
  const sampled = `${count ? count.toLocaleString("en") : "No"} rollout${count === 1 ? "" : "s"} started here.`;
  if (!isMeasured(row)) return `This part was not measured. ${sampled}`;
  if (!isMeasured(row + 1)) return `The last ${row + 1 < ROWS ? "measured " : ""}position. ${sampled}`;
  const chance = `exceeds ${data.minSize} with probability ${percent(forkProbability[row])}`;
  return `${forkAt(row)?.told ?? `The curve moves by ${decimal(step[row])}; the jump ${chance}.`} ${sampled}`;
}

function showValues(row) {
  const { mean } = state.model;
  const rows = isMeasured(row + 1) ? [row, row + 1] : [row];
  const listed = [...new Set(rows.flatMap((each) => notable(mean, each)))];
  const estimate = (i) => cell(`${estimated(mean[i])} `, small(range(state.model, i, "\nworst case ")));
  const seen = Object.entries({ Raw: data.raw, Reference: data.reference }).filter(([, values]) => values);
  fillTable(
    "values",
    ["Outcome", ...(rows.length > 1 ? ["Before", "After"] : ["Estimate"]), ...seen.map(([name]) => name)],
    listed.map((k) => [
      element("td", { title: outcomes[k].whole }, swatch(k), outcomes[k].label),
      ...rows.map((each) => estimate(each * K + k)),
      ...seen.map(([, values]) => cell(observed(values[row * K + k]))),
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
  byId("branching").hidden = branchesOf(row).length < 2;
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
  byId("examples").replaceChildren(...parts);
}

watch(["selected", "model"], () => {
  const row = state.selected;
  byId("selection").scrollTop = 0;
  const isLong = data.pieces[row].length > LONG_PIECE;
  byId("selected").textContent = isLong ? rowName(row) : rowTitle(row, Infinity);
  byId("piece").textContent = isLong ? data.pieces[row].trim() : "";
  byId("verdict").textContent = verdict(row);
  byId("importance").textContent = sentenceOf(row)?.told ?? "";
  byId("to-why").hidden = !byId(`why-${edges[forkAt(row)?.row]}`);
  byId("curve-here").hidden = !isMeasured(row);
  const k = outcomes.findIndex((_, each) => data.forced?.mean[row * K + each] >= -Infinity);
  const i = row * K + k;
  byId("forced").textContent = k < 0 ? "" : `Made to answer before this text, the model gives ${outcomes[k].label}: ${estimated(data.forced.mean[i])} ${range(data.forced, i)}.`;
  showValues(row);
  showBranches(row);
  showExamples(row);
});

/** Scroll as little as shows the selection's values, after the reader has chosen it. */
function reveal() {
  const [panel, text] = [byId("selection"), response.getBoundingClientRect()];
  const { top, left } = panel.getBoundingClientRect();
  // Below the text, the panel's branches would push the text out of view.
  const parts = ["verdict", "values", ...(left >= text.right ? ["branches"] : [])];
  const bottom = Math.max(...parts.map((id) => byId(id).getBoundingClientRect().bottom));
  scrollBy(0, Math.min(Math.max(bottom + 12 - innerHeight, 0), top - 8));
}

byId("to-why").addEventListener("click", () => {
  const why = byId(`why-${edges[forkAt(state.selected).row]}`);
  why.open = true;
  why.scrollIntoView();
});
