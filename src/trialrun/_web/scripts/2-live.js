// Polling the server, which sends the ranges of the previous text to reuse, and the new pieces.

const page = { shown: root.dataset.version, held: "", pieces: [] };
let wake = () => {};
let urgent = false;

function refresh() {
  urgent = true;
  wake();
}

async function update() {
  const headers = { "Trialrun-Shown": page.shown, "Trialrun-Held": page.held };
  const response = await fetch(location.href, { headers, cache: "no-store" });
  if (!response.ok) throw new TypeError(response.statusText);
  const { version, title, live, steps } = await response.json();
  if (steps) {
    page.pieces = steps.flatMap((step) =>
      typeof step === "string" ? step : page.pieces.slice(step[0], step[0] + step[1]),
    );
    page.shown = page.held = version;
    const fresh = document.createElement("template");
    fresh.innerHTML = page.pieces.join("");
    dress(fresh.content);
    morphChildren(document.getElementById("main"), fresh.content);
    document.title = title;
    announce("rendered");
    await drawing;
  }
  return live;
}

async function follow() {
  const notice = document.getElementById("connection");
  for (let pause = 500, before = 0; ;) {
    if (!urgent) await new Promise((resolve) => setTimeout((wake = resolve), pause));
    urgent = false;
    const began = performance.now();
    try {
      const live = await update();
      // Poll a slow page less often, to leave the CPU for training.
      const [least, rest] = document.hidden ? [15000, 50] : live ? [500, 2] : [1000, 10];
      const took = performance.now() - began;
      pause = Math.max(least, rest * Math.min(took, before)); // ignore a single slow response
      before = took;
      notice.hidden = true;
    } catch (error) {
      // Firefox aborts a response when the user leaves the page.
      if (!(error instanceof TypeError || error.name === "AbortError")) console.error(error);
      notice.hidden = false;
      pause = 3000;
    }
  }
}

if (served) {
  when(["DOMContentLoaded"], follow);
  when(["viewed", "visibilitychange"], refresh);
}
