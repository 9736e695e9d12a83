const REFRESH_MS = 4000;
const picker = document.querySelector("header select");
picker.onchange = () => picker.form.submit();

async function refresh() {
  if (!document.hidden && getSelection().isCollapsed) {
    try {
      const response = await fetch(location.href);
      const page = new DOMParser().parseFromString(await response.text(), "text/html");
      document.querySelector("main").replaceWith(page.querySelector("main"));
    } catch {
      document.getElementById("offline")?.removeAttribute("hidden");
    }
  }
  setTimeout(refresh, REFRESH_MS);
}
if (document.getElementById("offline")) setTimeout(refresh, REFRESH_MS);
