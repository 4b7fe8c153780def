// Swaps in a fresh copy of the page. Unlike a reload, that keeps the reader's place, and survives an outage.
const EVERY_MS = 1500, PATIENCE_MS = 15000;

function swapIn(fresh) {
  const scrolled = [...document.querySelectorAll("main [id]")].map((each) => [each.id, each.scrollLeft, each.scrollTop]);
  const focused = document.activeElement.id;
  document.querySelector("main").replaceWith(fresh);
  for (const [id, left, top] of scrolled) document.getElementById(id)?.scrollTo(left, top);
  document.getElementById(focused)?.focus({ preventScroll: true });
}

async function refresh() {
  // Nobody reads a hidden page, and a swap would undo a selection.
  if (!document.hidden && getSelection().isCollapsed) {
    let fresh = null;
    try {
      const reply = await fetch(location.origin + location.pathname, { signal: AbortSignal.timeout(PATIENCE_MS) });
      if (reply.ok) fresh = new DOMParser().parseFromString(await reply.text(), "text/html").querySelector("main");
    } catch {}
    document.getElementById("stale").hidden = fresh !== null;
    if (fresh) swapIn(fresh);
  }
  setTimeout(refresh, EVERY_MS);
}
setTimeout(refresh, EVERY_MS);
