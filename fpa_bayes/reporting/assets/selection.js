// The panel about the selected token: the curve there, its branches, and example rollouts.

const { branches } = data;
const forced = new Set(branches.forced);
const LEAST_LISTED_SHARE = 0.05;

const small = (text) => element("small", {}, text);
const cell = (...children) => element("td", {}, ...children);

function fillTable(id, headings, rows) {
  const head = element("tr", {}, ...headings.map((name) => element("th", { scope: "col" }, name)));
  const body = rows.map((cells) => element("tr", {}, ...cells));
  byId(id).replaceChildren(element("thead", {}, head), element("tbody", {}, ...body));
}

function verdict(row) {
  const { forks, step, forkProbability } = state.model;
  const count = data.rollouts[row];
  const sampled = `${count ? count.toLocaleString("en") : "No"} rollout${count === 1 ? "" : "s"} started here.`;
  if (row === ROWS - 1) return `The last position. ${sampled}`;
  const over = `exceeds ${data.minSize} with probability`;
  const fork = forks.find(({ first, last }) => first <= edges[row] && edges[row] <= last);
  if (!fork) {
    return `The curve moves by ${step[row].toFixed(2)}; the jump ${over} ${percent(forkProbability[row])}. ${sampled}`;
  }
  const where = fork.first === fork.last ? "A fork" : `A fork lies within tokens ${span(fork.first, fork.last)}`;
  return `${where}: a jump of ${sized(fork.size)}, which ${over} ${percent(fork.probability)}. ${sampled}`;
}

function showValues(row) {
  const { mean, low, high } = state.model;
  const rows = row < ROWS - 1 ? [row, row + 1] : [row];
  const listed = [...new Set(rows.flatMap((each) => notable(mean, each)))];
  const estimate = (i) => cell(`${percent(mean[i])} `, small(range(low[i], high[i])));
  const observed = { "Raw": data.raw, ...(data.reference && { "Reference": data.reference }) };
  fillTable(
    "values",
    ["Outcome", ...Object.keys(observed), ...(rows.length > 1 ? ["Before", "After"] : ["Estimate"])],
    listed.map((k) => [
      cell(swatch(k), oneLine(outcomes[k].label, 22)),
      ...Object.values(observed).map((shares) => cell(whole(shares[row * K + k]))),
      ...rows.map((each) => estimate(each * K + k)),
    ]),
  );
}

/** A branch's outcomes as a bar, with the larger ones spelled out under it. */
function leads(branch) {
  const share = (k) => branches.mean[branch * K + k];
  const bar = outcomes.map(({ colour }, k) => element("span", { style: `flex:${share(k)} 0 0;background:${colour}` }));
  const larger = [...outcomes.keys()].filter((k) => share(k) >= LEAST_LISTED_SHARE);
  const words = larger.sort((a, b) => share(b) - share(a)).map((k) => {
    const interval = range(branches.low[branch * K + k], branches.high[branch * K + k]);
    return small(`${oneLine(outcomes[k].label, 22)}: ${percent(share(k))} ${interval}`);
  });
  return element("td", { className: "leads" }, element("div", { className: "stack" }, ...bar), ...words);
}

function branchesOf(row) {
  const [first, end] = branches.starts.slice(row, row + 2);
  return Array.from({ length: end - first }, (_, offset) => first + offset);
}

function showBranches(row) {
  fillTable(
    "branches",
    ["Token", "Chance", "Rollouts", "Leads to", "Effect"],
    branchesOf(row).map((branch) => {
      const written = branches.slot[branch] === branches.baseSlot[row];
      const [effect, low, high] = branches.effect.subarray(3 * branch, 3 * branch + 3);
      return [
        cell(oneLine(branches.token[branch], 24) || "–", small(written ? "\nwritten" : "")),
        cell(forced.has(branch) ? "forced" : percent(branches.probability[branch])),
        cell(branches.rollouts[branch].toLocaleString("en")),
        leads(branch),
        written ? cell("–") : cell(effect.toFixed(2), small(`\n(${low.toFixed(2)}–${high.toFixed(2)})`)),
      ];
    }),
  );
}

function showExamples(row) {
  const parts = branchesOf(row).flatMap((branch) => {
    const examples = data.examples[`${row},${branches.slot[branch]}`] ?? [];
    const lines = examples.map(([k, text]) =>
      element(
        "p",
        { style: `border-color:${outcomes[k].colour}` },
        element("b", {}, oneLine(outcomes[k].label, 40)),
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
  byId("selected").textContent = rowTitle(row, 70);
  byId("verdict").textContent = verdict(row);
  showValues(row);
  showBranches(row);
  showExamples(row);
});
