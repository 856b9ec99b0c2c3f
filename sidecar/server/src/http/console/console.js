const REFRESH_MS = 3000;
const TOP_INTENTS = 5;

const byId = (id) => document.getElementById(id);

// Strings become text nodes, so nothing from a message or a document is ever read as markup.
function element(tag, className, ...children) {
  const node = Object.assign(document.createElement(tag), { className });
  node.append(...children);
  return node;
}

const quiet = (text) => element("span", "quiet", text);
const short = (id) => element("code", "", id ? id.slice(0, 12) : "none");
const number = (value) => value.toLocaleString("en");
const percent = (share) => `${(100 * share).toFixed(1)}%`;
const verdict = (isGood, text) => element("span", isGood ? "good" : "bad", text);
const show = (id, ...children) => byId(id).replaceChildren(...children);

function table(rows, whenEmpty) {
  const row = (cells) => element("tr", "", ...cells.map((cell) => element("td", "", cell)));
  return rows.length ? element("table", "", ...rows.map(row)) : quiet(whenEmpty);
}

function bar(...shares) {
  const parts = shares.map((share) => {
    const part = element("span", "");
    part.style.width = percent(share);
    return part;
  });
  return element("div", "bar", ...parts);
}

// A header holds bytes, and the sidecar reads them as UTF-8.
const headerValue = (text) => String.fromCharCode(...new TextEncoder().encode(text));

async function api(path, body, tenant) {
  const headers = { authorization: `Bearer ${headerValue(byId("token").value.trim())}` };
  if (tenant) headers["x-signalbox-tenant"] = headerValue(tenant);
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  if (response.status === 401) throw new Error("Enter the token: SIGNALBOX_ADMIN_TOKEN if it is set, and else SIGNALBOX_TOKEN.");
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error.message);
  return reply;
}

// Each action keeps its own problem, so that a refresh does not wipe out a message's.
const problems = new Map();
async function attempt(action) {
  await action().then(() => problems.delete(action), (error) => problems.set(action, error.message));
  byId("problem").textContent = [...new Set(problems.values())].join(" ");
  byId("problem").hidden = problems.size === 0;
}

function showIntent({ intent, tier, confidence, scores }) {
  if (!intent) return show("intent", quiet("The message was not classified."));
  const rows = scores.slice(0, TOP_INTENTS).map((it) => [it.intent, bar(it.probability), percent(it.probability)]);
  const settled = quiet(` settled by the ${tier} tier, at ${percent(confidence)}`);
  show("intent", element("p", "", element("strong", "", intent), settled), table(rows, ""));
}

function showRoute({ route, upstream, kb_version, priority, complexity, language, degraded, status, error }) {
  const rows = [
    ["Route", element("strong", "", route ?? "none: passed on")],
    ["Upstream", upstream],
    ["Knowledge", kb_version && short(kb_version)],
    ["Signals", priority && `${language}, ${complexity}, ${priority} priority`],
    ["Skipped", degraded.length && verdict(false, degraded.join(", "))],
    ["Refused", error && verdict(false, `${status}: ${error}`)],
  ];
  show("route", table(rows.filter(([, value]) => value)));
}

function showBudget({ tokens, trimmed }) {
  if (!tokens) return show("budget", quiet("No model is called."));
  const { input, exact, reply_reserve: reserve, window: size } = tokens;
  const sent = `${exact ? "" : "About "}${number(input)} sent`;
  if (!size) return show("budget", `${sent}. The upstream has no context_window, so nothing is trimmed.`);
  const free = Math.max(0, size - input - reserve);
  const cut = trimmed ? ` About ${number(trimmed.tokens)} were trimmed.` : "";
  const words = `${sent}, ${number(reserve)} kept for the reply and ${number(free)} free, of ${number(size)}.${cut}`;
  show("budget", bar(input / size, reserve / size), words);
}

function showPassages({ passages, kb_version }) {
  const article = ({ source, text, bm25, cosine }, position) => {
    const scores = bm25 === undefined ? "" : `BM25 ${bm25.toFixed(2)} · cosine ${cosine.toFixed(2)}`;
    const title = element("div", "row", element("strong", "", `[${position + 1}] ${source}`), quiet(scores));
    return element("article", "", title, element("p", "", text));
  };
  const none = quiet(kb_version ? "Nothing relevant was found." : "This route searches no knowledge.");
  show("passages", ...(passages.length ? passages.map(article) : [none]));
}

function showTools({ tool, tools, captures, reply }) {
  const called = tool ? [[element("code", "", `${tool}(${JSON.stringify(captures)})`), reply ?? ""]] : [];
  const offered = (tools ?? []).map((name) => [element("code", "", name), quiet("may be offered to the model")]);
  show("tools", table([...called, ...offered], "This route uses no tools."));
}

async function explain() {
  const text = byId("message").value;
  const report = await api("v1/explain", { text, call: byId("call").checked }, byId("tenant").value);
  const isRewritten = report.query && report.query !== text.trim();
  show("rewrite", isRewritten ? report.query : quiet("Unchanged."));
  [showIntent, showRoute, showBudget, showPassages, showTools].forEach((part) => part(report));
  byId("explanation").hidden = false;
}

async function knowledgeBase({ name, version, build_error }) {
  // The list is in shared storage, which can be down while a version still serves.
  const listed = await api(`v1/knowledge/${encodeURIComponent(name)}/versions`).catch(() => ({ versions: [{ id: version }] }));
  const state = ({ id, failures }) => (id === version ? verdict(true, "serving") : failures.length ? verdict(false, "rejected") : quiet("kept"));
  const rows = listed.versions.toReversed().map((it) => [short(it.id), it.chunks >= 0 ? `${number(it.chunks)} chunks` : "", state(it)]);
  return element("article", "", element("strong", "", name), table(rows, "No version yet."), verdict(false, build_error ?? ""));
}

async function refresh() {
  const [status, { decisions }] = await Promise.all([api("v1/status"), api("v1/decisions?limit=8")]);
  const { offered, pinned } = status.bundles;
  show("summary", `${status.version} · ${status.mode} · bundle `, short(offered), pinned === offered ? " (pinned)" : "");

  const tenant = byId("tenant").value;
  if ([...byId("tenant").options].map((it) => it.value).join() !== status.tenants.join()) {
    show("tenant", ...status.tenants.map((name) => new Option(name, name, false, name === tenant)));
  }
  byId("tenant-field").hidden = status.tenants.length === 0;

  const bases = await Promise.all(status.knowledge.map(knowledgeBase));
  show("knowledge", ...(bases.length ? bases : [quiet("None is configured.")]));
  const calls = (counts) => Object.entries(counts).map(([outcome, count]) => `${number(count)} ${outcome}`).join(", ");
  const tool = (it) => [it.name, quiet(calls(it.calls) || "no calls"), verdict(it.in_service, it.in_service ? "up" : "down")];
  show("health", table(status.tools.map(tool), "None is configured."));
  const proxy = (it) => [it.proxy, quiet(`${it.workers} VMs`), verdict(it.bundle === offered, short(it.bundle))];
  show("proxies", table(status.proxies.map(proxy), "No proxy polls this sidecar."));
  const request = (it) => [it.intent ?? "", quiet(it.upstream ?? ""), verdict(!it.fault, `${it.status} ${it.fault ?? ""}`)];
  show("decisions", table(decisions.map(request), "None yet."));
}

byId("token").value = sessionStorage.getItem("token") ?? "";
byId("token").addEventListener("input", () => {
  sessionStorage.setItem("token", byId("token").value);
  attempt(refresh);
});
byId("ask").addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(explain);
});
byId("message").addEventListener("keydown", (event) => {
  // Enter also confirms a word in a Chinese input method.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  byId("ask").requestSubmit();
});

for (;;) {
  if (!document.hidden) await attempt(refresh);
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
