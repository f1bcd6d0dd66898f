// The server renders every view from its URL. This only fetches the next view and patches the page with it.

const POLL_MS = 1000;
const REDRAW_MS = 10000; // Ages and the end of the timeline move even when no event comes.
const TIMEOUT_MS = 30000;
const DRAG_PX = 5;

const byId = (id) => document.getElementById(id);
let newest = 0; // Only the answer to the newest request is shown.
let pending = 0;
let drawnAt = Date.now();
let drag = null;
let dragged = false;
let searchTimer = 0;

// Patching, unlike replacing, keeps focus, scroll positions, selected text and opened details.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.nodeType !== Node.ELEMENT_NODE || old.dataset.shows !== fresh.dataset.shows) {
    old.replaceWith(fresh);
    return;
  }
  for (const name of new Set([...old.getAttributeNames(), ...fresh.getAttributeNames()])) {
    const value = fresh.getAttribute(name);
    if (name === "open" || value === old.getAttribute(name)) continue;
    if (name === "value" && old === document.activeElement) old.value += ""; // Marks it as edited, so it stays.
    if (value === null) old.removeAttribute(name);
    else old.setAttribute(name, value);
    if (name === "value" && old !== document.activeElement) old.value = value;
  }
  const oldChildren = [...old.childNodes];
  const freshChildren = [...fresh.childNodes];
  freshChildren.forEach((child, index) => (index < oldChildren.length ? patch(oldChildren[index], child) : old.append(child)));
  oldChildren.slice(freshChildren.length).forEach((child) => child.remove());
}

function showWarning(text) {
  byId("connection").hidden = !text;
  byId("connection").textContent = text;
  document.body.classList.toggle("disconnected", Boolean(text));
}

const get = (url) => fetch(url, { signal: AbortSignal.timeout(TIMEOUT_MS) });

async function draw() {
  const request = ++newest;
  pending++;
  try {
    const response = await get(location.href);
    const text = await response.text();
    const fresh = new DOMParser().parseFromString(text, "text/html");
    if (request !== newest) return;
    // Keep the current view rather than replace it with a server error.
    if (response.status >= 500 || !fresh.getElementById("page")) {
      throw new Error(fresh.querySelector("main p")?.textContent ?? `status ${response.status}`);
    }
    patch(byId("page"), fresh.getElementById("page"));
    document.title = fresh.title;
    drawnAt = Date.now();
  } finally {
    pending--;
  }
}

function showDisconnected(error) {
  const since = new Date(drawnAt).toISOString().slice(11, 19);
  const why = error instanceof TypeError ? "rayledger does not answer" : error.message;
  showWarning(`Not updated since ${since} UTC: ${why}. Still trying.`);
}

async function redraw() {
  document.body.classList.add("loading");
  await draw().catch(showDisconnected);
  document.body.classList.toggle("loading", pending > 0);
}

function navigate(url, how = "pushState") {
  if (url.pathname !== location.pathname) return location.assign(url);
  url.search = url.search.replaceAll("%3A", ":").replaceAll("%2F", "/");
  if (url.href !== location.href) history[how](null, "", url);
  byId("tip").hidden = true;
  return redraw();
}

function withParameters(address, changes) {
  const url = new URL(address, location.href);
  for (const [name, value] of Object.entries(changes)) {
    if (value) url.searchParams.set(name, value);
    else url.searchParams.delete(name);
  }
  return url;
}

// Only /readyz tells a ledger with no new events from a store that has lost NATS.
async function readinessWarning() {
  const response = byId("page").dataset.live ? await get("../readyz") : null;
  return response?.status === 503 ? `The page may be behind. ${await response.text()}` : "";
}

async function poll() {
  const started = Date.now();
  try {
    if (!document.hidden && !drag && !pending && !byId("token")) {
      const response = await get("head");
      const position = await response.text();
      // The token has expired, and the same address now asks for another.
      if (response.status === 401) return location.reload();
      if (!response.ok) throw new Error(position);
      const { head, live } = byId("page").dataset;
      const stale = position !== head || document.body.matches(".disconnected") || (live && started - drawnAt > REDRAW_MS);
      if (stale && !drag && !pending) await draw();
      showWarning(await readinessWarning());
    }
  } catch (error) {
    showDisconnected(error);
  }
  // A page that is slow to render is polled less often.
  setTimeout(poll, Math.min(REDRAW_MS, Math.max(POLL_MS, 3 * (Date.now() - started))));
}

function timeAt(chart, x) {
  const { left, width } = chart.querySelector(".axis .track").getBoundingClientRect();
  const share = Math.min(1, Math.max(0, (x - left) / width));
  // The chart's right margin is in the future, for which there is no data.
  return new Date(Math.min(chart.dataset.now, Number(chart.dataset.start) + share * (chart.dataset.end - chart.dataset.start)));
}

function clock(chart, time) {
  const options = { timeZone: chart.dataset.zone, timeZoneName: "short", hourCycle: "h23" };
  return time.toLocaleTimeString("en-GB", options);
}

function showPointer(event) {
  const chart = drag?.chart ?? event.target.closest(".lanes .track")?.closest(".chart");
  const [tip, cursor] = [byId("tip"), byId("cursor")];
  tip.hidden = cursor.hidden = !chart;
  if (!chart) return;
  const from = drag?.x ?? event.clientX;
  const [left, right] = [Math.min(from, event.clientX), Math.max(from, event.clientX)];
  const { top, height } = chart.querySelector(".lanes").getBoundingClientRect();
  Object.assign(cursor.style, { top: `${top}px`, height: `${height}px`, left: `${left}px`, width: `${right - left}px` });
  const times = [...new Set([left, right].map((x) => clock(chart, timeAt(chart, x))))].join(" to ");
  tip.textContent = (!drag && event.target.closest("a")?.getAttribute("aria-label")) || times;
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 12, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${Math.min(event.clientY + 18, innerHeight - tip.offsetHeight - 4)}px`;
}

function startDrag(event) {
  const chart = event.target.closest(".track")?.closest(".chart");
  dragged = false;
  if (chart && event.button === 0) drag = { chart, x: event.clientX };
}

function endDrag(event) {
  const { chart, x } = drag ?? {};
  drag = null;
  byId("cursor").hidden = true;
  if (!chart || event.type === "pointercancel" || Math.abs(event.clientX - x) < DRAG_PX) return;
  dragged = true;
  const [since, until] = [x, event.clientX].sort((a, b) => a - b).map((each) => timeAt(chart, each).toISOString());
  navigate(withParameters(chart.dataset.url, { since, until }));
}

// A bar links to its start. A click on a wide one means the moment under the pointer.
function destination(link, event) {
  const href = link.getAttribute("href");
  const precise = event.detail && link.matches("[data-lane] .bar") && link.getBoundingClientRect().width > 2 * DRAG_PX;
  return withParameters(href, precise ? { at: timeAt(link.closest(".chart"), event.clientX).toISOString() } : {});
}

function click(event) {
  const link = event.target.closest("a[data-swap], .track a");
  if (dragged && event.detail) {
    event.preventDefault();
  } else if (link && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    navigate(destination(link, event));
  } else if (event.target.matches("[data-local-zone]")) {
    navigate(withParameters(location.href, { tz: Intl.DateTimeFormat().resolvedOptions().timeZone }));
  } else if (event.target.matches("[data-copy]")) {
    getSelection().selectAllChildren(event.target.previousElementSibling);
    navigator.clipboard?.writeText(event.target.previousElementSibling.textContent);
  }
}

function submit(form, how) {
  const fields = [...form.querySelectorAll("input:not([type=hidden])")].map((input) => [input.name, input.value]);
  navigate(withParameters(location.href, Object.fromEntries(fields)), how);
}

function key(event) {
  if (event.target.matches("input") || event.ctrlKey || event.metaKey) return;
  const pressed = event.key === "=" ? "+" : event.key;
  [...document.querySelectorAll("[data-key]")].find((link) => link.dataset.key === pressed)?.click();
}

document.addEventListener("click", click);
document.addEventListener("keydown", key);
document.addEventListener("pointerdown", startDrag);
document.addEventListener("pointermove", showPointer);
document.addEventListener("pointerup", endDrag);
document.addEventListener("pointercancel", endDrag);
document.addEventListener("dragstart", (event) => drag && event.preventDefault());
document.addEventListener("scroll", () => (byId("tip").hidden = byId("cursor").hidden = true));
document.addEventListener("submit", (event) => {
  if (event.target.method === "post") return;
  event.preventDefault();
  submit(event.target);
});
document.addEventListener("input", ({ target }) => {
  clearTimeout(searchTimer);
  if (target.type === "search") searchTimer = setTimeout(() => submit(target.form, "replaceState"), 200);
});
window.addEventListener("popstate", redraw);
setTimeout(poll, POLL_MS);
