const all = (selector) => document.querySelectorAll(selector);

for (const button of all("[data-follow]")) {
  button.addEventListener("click", () => {
    for (const each of all("[data-follow]")) each.ariaPressed = each === button;
    for (const each of all("[data-outcome]")) each.hidden = each.dataset.outcome !== button.dataset.follow;
  });
}

// A shared line picks out all of its paths.
const pathsAt = (event) => event.target.closest?.("[data-paths]")?.dataset.paths;
let kept, shown;

function pick(paths) {
  if (paths === shown) return;
  shown = paths;
  const wanted = paths?.split(" ") ?? [];
  for (const each of all("[data-paths]")) {
    const isPicked = each.dataset.paths.split(" ").some((path) => wanted.includes(path));
    each.classList.toggle("picked", isPicked);
    each.classList.toggle("faded", wanted.length > 0 && !isPicked);
  }
  // With many paths, the row is far below the chart.
  const [name, outcome, , forks] = document.querySelector("tr.picked")?.cells ?? [];
  const said = document.querySelector("#pointed");
  if (wanted.length !== 1) return said.replaceChildren(wanted.length ? `Paths ${wanted.join(", ")}` : "");
  const onFirst = all("table").length > 1 ? " under the first condition" : "";
  said.replaceChildren(
    ...name.cloneNode(true).childNodes,
    ` · Its own outcome: ${outcome.textContent} · Forks${onFirst}: ${forks.textContent}`,
  );
}

for (const name of ["pointerover", "focusin"]) addEventListener(name, (event) => pick(pathsAt(event) ?? kept));
addEventListener("click", (event) => {
  if (event.target.closest("a, button")) return;
  kept = pathsAt(event) === kept ? undefined : pathsAt(event);
  pick(kept);
});
addEventListener("keydown", (event) => event.key === "Escape" && pick((kept = undefined)));
