// The view settings in the URL, and the theme. These files are joined in order of name.
"use strict";

const root = document.documentElement;
const served = "version" in root.dataset;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const settings = () => new URLSearchParams(location.search);

// Events are delegated to the document, so handlers survive when an update replaces elements.
function on(type, selector, handle) {
  document.addEventListener(type, (event) => {
    const target = event.target.closest?.(selector);
    if (target) handle(target, event);
  });
}

// "rendered": the content is there, or has changed. "viewed": the settings have changed.
const announce = (name) => document.dispatchEvent(new Event(name));
const when = (names, handle) => names.forEach((name) => document.addEventListener(name, handle));

function changeView(change) {
  const address = new URL(location.href);
  change(address.searchParams);
  history.replaceState(null, "", address);
  announce("viewed");
}

function forget(asked, prefix) {
  for (const key of [...asked.keys()]) if (key.startsWith(prefix)) asked.delete(key);
}

// A saved page opens with the view that it was saved from.
if (root.dataset.view?.length > 1 && !location.search)
  history.replaceState(null, "", root.dataset.view);

// Storage can be unavailable, as it is for some saved files.
function remember(storage, name, value) {
  try {
    if (value !== undefined) window[storage].setItem(`trialrun-${name}`, value);
    return window[storage].getItem(`trialrun-${name}`);
  } catch {
    return value ?? null;
  }
}

function view() {
  const form = document.getElementById("view");
  return form ? Object.fromEntries(new FormData(form)) : {};
}

const SETTINGS = "#view input, [data-setting]";

function showSettings() {
  const asked = settings();
  for (const input of all(SETTINGS)) {
    const value = asked.get(input.name);
    if (value === null || input === document.activeElement) continue;
    if (input.type === "checkbox") input.checked = value === "1";
    else if (input.type !== "radio") input.value = value;
    else if (input.value === value) input.checked = true;
  }
}

// Formats times in the local zone. Applied to new content before it is compared with the old.
function dress(content) {
  const year = new Date().getFullYear();
  const style = {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
    hourCycle: "h23",
  };
  const formats = [style, { ...style, year: "numeric" }].map(
    (each) => new Intl.DateTimeFormat([], each),
  );
  for (const time of all("time", content)) {
    const moment = new Date(time.dateTime);
    time.textContent = formats[+(moment.getFullYear() !== year)].format(moment);
  }
}

on("input", SETTINGS, (input) => {
  const value = input.type === "checkbox" ? +input.checked : input.value;
  changeView((asked) => {
    asked.set(input.name, value);
    if (input.dataset.clears) asked.delete(input.dataset.clears);
    // The scale of all charts replaces that of each.
    if (input.name === "log") forget(asked, "log.");
  });
});
on("click", "[data-sort]", (link, event) => {
  if (event.ctrlKey || event.metaKey) return;
  event.preventDefault(); // the page stays where it is
  changeView((asked) => {
    asked.set("sort", link.dataset.sort);
    asked.delete("page");
  });
});
on("submit", "#view", (form, event) => event.preventDefault());

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => announce("themed"));
root.dataset.theme = remember("localStorage", "theme") ?? "";
on("click", "[data-theme-switch]", () => {
  const dark = root.dataset.theme ? root.dataset.theme === "dark" : prefersDark.matches;
  const follows = dark !== prefersDark.matches; // back at the system's theme: follow it again
  root.dataset.theme = remember("localStorage", "theme", follows ? "" : dark ? "light" : "dark");
  announce("themed");
});

when(["rendered"], showSettings);
when(["DOMContentLoaded"], () => {
  dress(document);
  const studies = location.pathname.startsWith("/studies");
  all(".top nav a")[+studies]?.setAttribute("aria-current", "true");
  announce("rendered");
});
