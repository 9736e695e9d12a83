const REFRESH_MS = 4000;
const picker = document.querySelector("header select");
picker.onchange = () => picker.form.submit();

async function refresh() {
  const started = performance.now();
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const response = await fetch(location.href);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      document.querySelector("main").replaceWith(page.querySelector("main"));
      if (picker !== document.activeElement) picker.replaceChildren(...page.querySelectorAll("header option"));
    } catch {
      document.getElementById("offline")?.removeAttribute("hidden");
    }
  }
  // On a large warehouse, wait longer: the page must not take a core from the workers.
  setTimeout(refresh, Math.max(REFRESH_MS, 10 * (performance.now() - started)));
}
if (document.getElementById("offline")) setTimeout(refresh, REFRESH_MS);
