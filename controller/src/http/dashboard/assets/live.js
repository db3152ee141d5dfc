// Fetches the page that the address names, again and again, from whichever controller answers.

const REFRESH_MS = 2000;
// A page that is costly to make is asked for less often, so that it takes a tenth of the time at most.
const REST_FACTOR = 9;
const LONGEST_REST_MS = 30000;
const STALE_MS = 4000;
const GIVE_UP_MS = 15000;
const WRITE_MS = 30000;
// Longer than a controller can be mistaken as to which others answer.
const AWAY_MS = 60000;

const element = (/** @type {string} */ id) => /** @type {HTMLElement} */ (document.getElementById(id));
const root = document.documentElement;

let source = location.origin;
let movedAt = 0;
let shownAt = "";
// Counts requests for a page, so that an answer to any but the latest is dropped.
let turn = 0;

/** @type {(path: string, method: string, ms: number, token?: string | null) => Promise<Response>} */
function request(path, method, ms, token = localStorage.getItem("session")) {
  const zone = `${Intl.DateTimeFormat().resolvedOptions().timeZone} ${-60 * new Date().getTimezoneOffset()}`;
  const headers = { authorization: `Bearer ${token}`, "berth-zone": zone };
  // The types of TypeScript 4.8 lack this method.
  const signal = /** @type {any} */ (AbortSignal).timeout(ms);
  return fetch(source + path, { method, headers, signal, credentials: "omit", redirect: "error" });
}

/** @type {(response: Response) => Promise<string>} */
const causeOf = (response) => response.json().then((problem) => problem.message, () => response.statusText);

/** Makes `old` like `fresh` in place, which keeps focus, selection and what is being typed.
 * @type {(old: Node, fresh: Node) => void} */
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (!(old instanceof Element && fresh instanceof Element && old.nodeName === fresh.nodeName)) {
    old.parentNode?.replaceChild(fresh, old);
    return;
  }
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  const [olds, news] = [[...old.childNodes], [...fresh.childNodes]];
  news.forEach((node, at) => (olds[at] ? patch(olds[at], node) : old.append(node)));
  olds.slice(news.length).forEach((node) => node.remove());
}

/** @type {(state: "live" | "moved" | "stale", text: string) => void} */
function report(state, text) {
  root.dataset.link = state;
  if (element("link-state").textContent !== text) element("link-state").textContent = text;
}

/** @type {(cause: string) => void} */
function reportStale(cause) {
  report("stale", `${shownAt ? `Not live: this is the cluster as of ${shownAt}` : "Not connected"} (${cause}).`);
}

/** @type {(html: string, address: string) => void} */
function show(html, address) {
  const fresh = /** @type {HTMLElement} */ (new DOMParser().parseFromString(html, "text/html").getElementById("view"));
  const [old, isFirst] = [element("view"), !shownAt];
  document.title = `${fresh.dataset.title} · berth`;
  shownAt = new Date().toLocaleString();
  fresh.dataset.address = address;
  if (old.dataset.address === address) {
    patch(old, fresh);
  } else {
    old.replaceWith(fresh);
    scrollTo(0, 0);
    if (!isFirst) fresh.querySelector("main")?.focus({ preventScroll: true });
  }
  if (source === location.origin) report("live", "");
  else report("moved", `${location.host} is not serving this page, so it is live from ${source} instead.`);
  // Only on another controller's word, since anybody might be listening on a dead one's port.
  const isBack = fresh.dataset.answering?.split(" ").includes(location.origin);
  if (isBack && performance.now() - movedAt > AWAY_MS) source = location.origin;
}

/** @type {(message: string) => void} */
function askForToken(message) {
  turn += 1;
  shownAt = "";
  localStorage.removeItem("session");
  element("view").replaceChildren();
  delete element("view").dataset.address;
  document.title = "Sign in · berth";
  element("message").textContent = message;
  report("live", "");
  element("sign-in").hidden = false;
  element("token").focus();
}

function moveOn() {
  const named = (element("view").dataset.controllers ?? "").split(" ");
  const all = [...new Set([location.origin, ...named.filter(Boolean)])];
  source = all[(all.indexOf(source) + 1) % all.length];
  movedAt = performance.now();
}

async function refresh() {
  if (!localStorage.getItem("session")) return askForToken("");
  element("sign-in").hidden = true;
  const [own, began, address] = [++turn, performance.now(), location.pathname + location.search];
  const slow = setTimeout(() => own === turn && reportStale("waiting for an answer"), STALE_MS);
  let rest = REFRESH_MS / 4;
  try {
    const response = await request(`/view${address}`, "GET", GIVE_UP_MS);
    const isPage = response.headers.get("content-type")?.startsWith("text/html");
    const text = await (isPage ? response.text() : causeOf(response));
    if (own !== turn) return;
    if (response.status === 401) return askForToken("Your session has ended.");
    if (!isPage) throw new Error(text);
    show(text, address);
    rest = Math.min(Math.max(REFRESH_MS, REST_FACTOR * (performance.now() - began)), LONGEST_REST_MS);
  } catch (error) {
    if (own !== turn) return;
    // Any other kind comes from the browser, and names no cause.
    reportStale(error instanceof Error && error.name === "Error" ? error.message : "a controller does not answer");
    moveOn();
  } finally {
    clearTimeout(slow);
  }
  setTimeout(() => own === turn && !document.hidden && refresh(), rest);
}

/** Says why, if it fails.
 * @param {string} path
 * @param {string} [token] */
async function act(path, token) {
  const response = await request(path, "POST", WRITE_MS, token).catch(() => undefined);
  const unknown = "The controller did not answer, so that may or may not have been done.";
  element("message").textContent = response?.ok ? "" : response ? await causeOf(response) : unknown;
  return response;
}

/** @type {(token: string) => Promise<void>} */
async function signIn(token) {
  const response = await act("/act/sign-in", token);
  if (response?.ok) localStorage.setItem("session", await response.text());
  if (localStorage.getItem("session")) {
    // Somebody who is signed in already has only followed their old link again.
    if (response?.status === 401) element("message").textContent = "";
    return refresh();
  }
  const spent = "That link or token has been used up, has expired or was revoked.";
  askForToken(response?.status === 401 ? spent : element("message").textContent ?? "");
}

async function signOut() {
  const response = await act("/act/sign-out");
  const lasting = "This browser has forgotten the session, but no leader could end it: use berth token revoke.";
  askForToken(response?.ok || response?.status === 401 ? "" : lasting);
}

/** @type {(address: string) => void} */
function go(address) {
  history.pushState(null, "", address);
  element("message").textContent = "";
  refresh();
}

function start() {
  const link = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
  // Any site can send the browser here with a link of its own.
  const question = "You are signed in already. Replace your session with that of this link's maker?";
  const isWanted = /^\w+$/.test(link) && (!localStorage.getItem("session") || confirm(question));
  return isWanted ? signIn(link) : refresh();
}

addEventListener("click", (event) => {
  const control = event.target instanceof Element ? event.target.closest("a, button") : null;
  const [href, data] = [control?.getAttribute("href"), control instanceof HTMLElement ? control.dataset : {}];
  if (href && !(event.ctrlKey || event.metaKey || event.shiftKey)) {
    event.preventDefault();
    go(href);
  } else if (data.act && (!data.confirm || confirm(data.confirm))) {
    act(data.act).then(refresh);
  } else if ("signOut" in data) {
    signOut();
  } else if ("themeSwitch" in data) {
    const isDark = (root.dataset.theme ?? (matchMedia("(prefers-color-scheme: dark)").matches && "dark")) === "dark";
    root.dataset.theme = isDark ? "light" : "dark";
    localStorage.setItem("theme", root.dataset.theme);
  }
});

addEventListener("submit", (event) => {
  event.preventDefault();
  const form = /** @type {HTMLFormElement} */ (event.target);
  if (form === element("sign-in")) {
    signIn(/** @type {HTMLInputElement} */ (element("token")).value.trim());
    return form.reset();
  }
  const given = [...new FormData(form)].map(([name, value]) => [name, String(value).trim()]);
  const query = new URLSearchParams(given.filter(([, value]) => value));
  // A field named `path` completes the address, and any others are its query.
  const rest = query.has("path") ? encodeURIComponent(query.get("path") ?? "") : `?${query}`;
  go(form.getAttribute("action") + rest);
});

addEventListener("popstate", start);
addEventListener("visibilitychange", () => document.hidden || !localStorage.getItem("session") || refresh());
const theme = localStorage.getItem("theme");
if (theme) root.dataset.theme = theme;
start();
