// The keyboard. A control names its own key in `data-key`.

const currentRow = () => document.activeElement.closest(".runs tbody tr");

function step(by) {
  const links = all('.runs tbody th[scope="row"] > a:first-of-type');
  const at = links.findIndex((link) => currentRow()?.contains(link));
  links[at < 0 ? 0 : at + by]?.focus();
}

const KEYS = {
  j: () => step(1),
  k: () => step(-1),
  x: () => currentRow()?.querySelector("[data-pick]")?.click(),
  "?": () => document.getElementById("keys").togglePopover(),
};

function closeMenus(except) {
  for (const menu of all(".menu[open]")) menu.open = menu.contains(except);
}

document.addEventListener("keydown", (event) => {
  const typing = event.target.matches(
    'textarea, select, input:not([type="checkbox"], [type="radio"])',
  );
  if (event.key === "Escape") closeMenus(null);
  if (
    typing ||
    event.ctrlKey ||
    event.metaKey ||
    event.altKey ||
    document.querySelector("dialog[open]")
  )
    return;
  const control = all("[data-key]").find(
    (each) => each.dataset.key === event.key && !each.closest("[hidden]"),
  );
  if (!control && !(event.key in KEYS)) return;
  event.preventDefault();
  if (!control) KEYS[event.key]();
  else if (control.type === "search") control.focus();
  else control.click();
});
document.addEventListener("click", (event) => closeMenus(event.target));
