// Keeps a selection's values in view. Scrolling would move the text from under the pointer, so the
// panel comes to an edge of the window instead, until the reader scrolls or closes it.

const panel = byId("selection");
const LEAST_SCROLL = 40;
let dockedAt = 0;

function isInView(part) {
  const { top, bottom } = part.getBoundingClientRect();
  return top >= 0 && bottom <= innerHeight;
}

function undock() {
  delete panel.dataset.docked;
  panel.parentElement.style.minHeight = "";
}

function scrollToValues() {
  panel.scrollTop = 0;
  if (!panel.dataset.docked || byId("curve-here").hidden) return;
  const [values, bar] = [byId("values"), panel.firstElementChild].map((part) => part.getBoundingClientRect());
  panel.scrollTop = Math.min(values.bottom + 8 - panel.getBoundingClientRect().bottom, values.top - bar.bottom);
}

/** Show what the reader has chosen: by a pointer's `event`, or else by a key or a link. */
function reveal(event) {
  undock();
  panel.scrollTop = 0;
  const isShown = () => isInView(byId("selected")) && isInView(byId(byId("curve-here").hidden ? "verdict" : "values"));
  const anchor = document.activeElement === chart && isInView(chart) ? chart : pieces[state.selected];
  if (!event && anchor !== chart && !(isShown() && isInView(anchor))) byId("text").scrollIntoView();
  if (isShown()) return;
  const box = anchor.getBoundingClientRect();
  const [above, below] = [event?.clientY ?? box.top, innerHeight - (event?.clientY ?? Math.min(box.bottom, box.top + 80))];
  panel.parentElement.style.minHeight = `${panel.offsetHeight}px`;
  // Beside what was pressed it may be as tall as it likes. Else it takes the roomier side of it.
  const isBeside = panel.getBoundingClientRect().left >= (event?.clientX ?? box.right);
  panel.style.setProperty("--room", `${(isBeside ? innerHeight : Math.max(above, below)) - 24}px`);
  panel.style.setProperty("--width", `${panel.offsetWidth}px`);
  panel.dataset.docked = above > below && !isBeside ? "top" : "bottom";
  dockedAt = scrollY;
  scrollToValues();
}

watch(["selected", "model"], scrollToValues);
addEventListener("scroll", () => Math.abs(scrollY - dockedAt) > LEAST_SCROLL && undock());
addEventListener("keydown", (event) => event.key === "Escape" && undock());
byId("undock").addEventListener("click", undock);
