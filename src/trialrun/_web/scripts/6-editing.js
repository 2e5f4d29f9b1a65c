// Selecting runs, to compare them or to tag, note, rename, stop, archive and restore them.

// The selection outlives sorting and querying, but each list has its own.
const pickedName = `picked ${location.pathname} ${settings().has("archived")}`;
const picked = new Set(JSON.parse(remember("sessionStorage", pickedName) ?? "[]"));
const runOf = (element) => element.closest("[data-run]")?.dataset.run;
const PROMPTS = {
  tag: "Add a tag",
  untag: "Remove a tag",
  note: "Replace the note",
  rename: "Rename the run",
};
let lastPicked;

function showPicked() {
  const bar = document.getElementById("selection");
  if (!bar) return;
  const boxes = all("[data-pick]");
  for (const box of boxes) box.checked = picked.has(runOf(box));
  const seen = boxes.filter((box) => box.checked).length;
  const every = document.querySelector("[data-pick-all]");
  every.checked = seen === boxes.length;
  every.indeterminate = seen > 0 && !every.checked;
  bar.hidden = !picked.size;
  const elsewhere = picked.size > seen ? ` (${picked.size - seen} not shown)` : "";
  bar.querySelector("span").textContent = `${picked.size} selected${elsewhere}`;
  bar.querySelector("[data-compare]").disabled = picked.size < 2;
}

function pick(runs, wanted) {
  for (const run of runs) picked[wanted ? "add" : "delete"](run);
  remember("sessionStorage", pickedName, JSON.stringify([...picked]));
  showPicked();
}

on("click", "[data-pick]", (box, event) => {
  const runs = all("[data-pick]").map(runOf);
  const here = runs.indexOf(runOf(box));
  const from = event.shiftKey && runs.includes(lastPicked) ? runs.indexOf(lastPicked) : here;
  lastPicked = runs[here];
  pick(runs.slice(Math.min(from, here), Math.max(from, here) + 1), box.checked);
});
on("click", "[data-pick-all]", (box) => pick(all("[data-pick]").map(runOf), box.checked));
on("click", "[data-pick-none]", () => pick([...picked], false));
on("click", "[data-compare]", () =>
  location.assign(`/compare?${new URLSearchParams([...picked].map((run) => ["run", run]))}`),
);
when(["rendered"], showPicked);

// A selected run that is not in sight may have been deleted or archived meanwhile.
async function dropGone() {
  const shown = new Set(all("[data-pick]").map(runOf));
  const unseen = [...picked].filter((run) => !shown.has(run)).slice(0, 500);
  if (!served || !unseen.length) return;
  const query = new URLSearchParams(unseen.map((run) => ["run", run]));
  if (settings().has("archived")) query.set("archived", 1);
  const response = await fetch(`/runs.json?${query}`).catch(() => null);
  const remaining = response?.ok ? await response.json() : unseen;
  pick(
    unseen.filter((run) => !remaining.includes(run)),
    false,
  );
}
when(["rendered"], dropGone);

// Returns the server's error message, if there is one.
async function edit(action, runs, text) {
  const sent = fetch("/labels", { method: "POST", body: JSON.stringify({ action, runs, text }) });
  const response = await sent.catch(() => null);
  refresh();
  if (!response?.ok) return response ? response.text() : "The server does not answer.";
  if (!(action in PROMPTS)) pick(runs, false);
}

function sharedNote(runs) {
  const rows = all("[data-run]").filter((row) => runs.includes(row.dataset.run));
  const notes = new Set(rows.map((row) => row.dataset.note ?? ""));
  return notes.size === 1 ? [...notes][0] : "";
}

on("click", "[data-edit]", async (button) => {
  const { edit: action, text, confirm } = button.dataset;
  const runs = runOf(button) ? [runOf(button)] : [...picked];
  const dialog = document.getElementById("editor");
  const form = dialog.querySelector("form");
  const asks = action in PROMPTS && text === undefined;
  const field = action === "note" ? form.note : form.text;
  const show = (problem) => {
    Object.assign(form.querySelector(".problem"), { textContent: problem, hidden: !problem });
    if (!dialog.open) dialog.showModal();
  };
  const many = runs.length > 1 ? ` (${runs.length} runs)` : "";
  form.querySelector("h2").textContent = asks
    ? PROMPTS[action] + many
    : (confirm ?? "That did not work");
  for (const each of [form.note, form.text]) each.hidden = !asks || each !== field;
  Object.assign(form.querySelector(".primary"), {
    hidden: !asks && !confirm,
    textContent: confirm ? button.textContent : "Save",
  });
  const name = action === "rename" ? button.closest("[data-name]").dataset.name : "";
  field.value = action === "note" ? sharedNote(runs) : (text ?? name);
  form.onsubmit = async (event) => {
    event?.preventDefault();
    const problem = await edit(action, runs, field.value.trim());
    if (problem) show(problem);
    else dialog.close();
  };
  if (asks || confirm) show("");
  else form.onsubmit();
});
on("click", "[data-close]", (button) => button.closest("dialog").close());
