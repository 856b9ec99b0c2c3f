// The console's page. The types below are the parts of the sidecar's replies that it reads.

/**
 * The reply of `POST /v1/explain`. A message that was not classified has none of the optional fields.
 * @typedef {object} Explanation
 * @property {string | null} query
 * @property {string | null} intent
 * @property {string} [tier]
 * @property {number} [confidence]
 * @property {{intent: string, probability: number}[]} [scores]
 * @property {Record<string, string>} [captures]
 * @property {string} [language]
 * @property {string} [complexity]
 * @property {string} [priority]
 * @property {string | null} route
 * @property {string | null} upstream
 * @property {string | null} kb_version
 * @property {Passage[]} passages
 * @property {{input: number, exact: boolean, reply_reserve: number | null, window: number | null} | null} tokens
 * @property {{tokens: number} | null} trimmed
 * @property {string[]} degraded
 * @property {string | null} tool
 * @property {string[] | null} tools
 * @property {number | null} status
 * @property {string | null} reply
 * @property {string | null} error
 */

/**
 * The reply of `GET /v1/status`.
 * @typedef {object} Status
 * @property {string} version
 * @property {string} mode
 * @property {{offered: string, pinned: string | null}} bundles
 * @property {string[]} tenants
 * @property {KnowledgeBase[]} knowledge
 * @property {Tool[]} tools
 * @property {{proxy: string, bundle: string, workers: number}[]} proxies
 */

/** @typedef {{source: string, text: string, bm25?: number, cosine?: number}} Passage */
/** @typedef {{name: string, version: string, build_error: string | null}} KnowledgeBase */
/** @typedef {{id: string, chunks?: number, failures: string[]}} Version */
/** @typedef {{name: string, in_service: boolean, calls: Record<string, number>}} Tool */
/** @typedef {{intent?: string | null, upstream?: string | null, status: number, fault?: string | null}} Decision */
/** @typedef {Node | string} Content */

const REFRESH_MS = 3000;
const TOP_INTENTS = 5;

/**
 * @template {HTMLElement} T
 * @param {string} id
 * @param {new () => T} type
 * @returns {T}
 */
function byId(id, type) {
  const node = document.getElementById(id);
  if (!(node instanceof type)) throw new Error(`The page has no ${type.name} with the id ${id}.`);
  return node;
}

const form = byId("ask", HTMLFormElement);
const tokenField = byId("token", HTMLInputElement);
const messageField = byId("message", HTMLTextAreaElement);
const tenantField = byId("tenant", HTMLSelectElement);
const callField = byId("call", HTMLInputElement);

/**
 * Strings become text nodes, so nothing from a message or a document is ever read as markup.
 * @param {string} tag
 * @param {string} className
 * @param {Content[]} children
 */
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

/** @param {string} text */
function quiet(text) {
  return element("span", "quiet", text);
}

/** @param {string | null} id */
function shortId(id) {
  return element("code", "", id ? id.slice(0, 12) : "none");
}

/** @param {number} value */
function number(value) {
  return value.toLocaleString("en");
}

/** @param {number} share */
function percent(share) {
  return `${(100 * share).toFixed(1)}%`;
}

/**
 * @param {boolean} isGood
 * @param {Content} content
 */
function badge(isGood, content) {
  return element("span", isGood ? "good" : "bad", content);
}

/**
 * @param {string} id
 * @param {Content[]} children
 */
function show(id, ...children) {
  byId(id, HTMLElement).replaceChildren(...children);
}

/** @param {Content[]} cells */
function tableRow(cells) {
  return element("tr", "", ...cells.map((cell) => element("td", "", cell)));
}

/**
 * @param {Content[][]} rows
 * @param {string} [whenEmpty]
 */
function table(rows, whenEmpty = "") {
  return rows.length ? element("table", "", ...rows.map(tableRow)) : quiet(whenEmpty);
}

/** @param {number[]} shares */
function bar(...shares) {
  const parts = shares.map((share) => {
    const part = element("span", "");
    part.style.width = percent(share);
    return part;
  });
  return element("div", "bar", ...parts);
}

/**
 * A header holds bytes, and the sidecar reads them as UTF-8.
 * @param {string} text
 */
function headerValue(text) {
  return String.fromCharCode(...new TextEncoder().encode(text));
}

/**
 * @template Reply
 * @param {string} path
 * @param {object} [body]
 * @param {string} [tenant]
 * @returns {Promise<Reply>}
 */
async function api(path, body, tenant) {
  /** @type {Record<string, string>} */
  const headers = { authorization: `Bearer ${headerValue(tokenField.value.trim())}` };
  if (tenant) headers["x-signalbox-tenant"] = headerValue(tenant);
  const response = await fetch(path, body ? { method: "POST", headers, body: JSON.stringify(body) } : { headers });
  if (response.status === 401) {
    throw new Error("Enter the token: SIGNALBOX_ADMIN_TOKEN if it is set, and else SIGNALBOX_TOKEN.");
  }
  const reply = await response.json();
  if (!response.ok) throw new Error(reply.error.message);
  return reply;
}

/**
 * Each action keeps its own problem, so that a refresh does not wipe out a message's.
 * @type {Map<() => Promise<void>, string>}
 */
const problems = new Map();

/** @param {() => Promise<void>} action */
async function attempt(action) {
  try {
    await action();
    problems.delete(action);
  } catch (error) {
    problems.set(action, error instanceof Error ? error.message : String(error));
  }
  const banner = byId("problem", HTMLElement);
  banner.textContent = [...new Set(problems.values())].join(" ");
  banner.hidden = problems.size === 0;
}

/** @param {Explanation} explanation */
function showIntent({ intent, tier, confidence = 0, scores = [] }) {
  if (!intent) return show("intent", quiet("The message was not classified."));
  const likeliest = scores.slice(0, TOP_INTENTS);
  const rows = likeliest.map((score) => [score.intent, bar(score.probability), percent(score.probability)]);
  const decidedBy = quiet(` settled by the ${tier} tier, at ${percent(confidence)}`);
  show("intent", element("p", "", element("strong", "", intent), decidedBy), table(rows));
}

/** @param {Explanation} explanation */
function showRoute({ route, upstream, kb_version, priority, complexity, language, degraded, status, error }) {
  const rows = [["Route", element("strong", "", route ?? "none: passed on")]];
  if (upstream) rows.push(["Upstream", upstream]);
  if (kb_version) rows.push(["Knowledge", shortId(kb_version)]);
  if (priority) rows.push(["Signals", `${language}, ${complexity}, ${priority} priority`]);
  if (degraded.length) rows.push(["Skipped", badge(false, degraded.join(", "))]);
  if (error) rows.push(["Refused", badge(false, `${status}: ${error}`)]);
  show("route", table(rows));
}

/** @param {Explanation} explanation */
function showBudget({ tokens, trimmed }) {
  if (!tokens) return show("budget", quiet("No model is called."));
  const { input, exact, window: size } = tokens;
  const sent = `${exact ? "" : "About "}${number(input)} sent`;
  if (!size) return show("budget", `${sent}. The upstream has no context_window, so nothing is trimmed.`);
  const reserve = tokens.reply_reserve ?? 0;
  const free = Math.max(0, size - input - reserve);
  const cut = trimmed ? ` About ${number(trimmed.tokens)} were trimmed.` : "";
  const words = `${sent}, ${number(reserve)} kept for the reply and ${number(free)} free, of ${number(size)}.${cut}`;
  show("budget", bar(input / size, reserve / size), words);
}

/**
 * @param {Passage} passage
 * @param {number} position
 */
function passageCard({ source, text, bm25, cosine }, position) {
  const isScored = bm25 !== undefined && cosine !== undefined;
  const scores = isScored ? `BM25 ${bm25.toFixed(2)} · cosine ${cosine.toFixed(2)}` : "";
  const title = element("div", "row", element("strong", "", `[${position + 1}] ${source}`), quiet(scores));
  return element("article", "", title, element("p", "", text));
}

/** @param {Explanation} explanation */
function showPassages({ passages, kb_version }) {
  if (passages.length) return show("passages", ...passages.map(passageCard));
  show("passages", quiet(kb_version ? "Nothing relevant was found." : "This route searches no knowledge."));
}

/** @param {Explanation} explanation */
function showTools({ tool, tools, captures, reply }) {
  const called = tool ? [[element("code", "", `${tool}(${JSON.stringify(captures)})`), reply ?? ""]] : [];
  const offered = (tools ?? []).map((name) => [element("code", "", name), quiet("may be offered to the model")]);
  show("tools", table([...called, ...offered], "This route uses no tools."));
}

async function explain() {
  const text = messageField.value;
  /** @type {Explanation} */
  const explanation = await api("v1/explain", { text, call: callField.checked }, tenantField.value);
  const { query } = explanation;
  show("rewrite", query && query !== text.trim() ? query : quiet("Unchanged."));
  showIntent(explanation);
  showRoute(explanation);
  showBudget(explanation);
  showPassages(explanation);
  showTools(explanation);
  byId("explanation", HTMLElement).hidden = false;
}

/**
 * @param {KnowledgeBase} base
 * @returns {Promise<Version[]>}
 */
async function versionsOf({ name, version }) {
  try {
    /** @type {{versions: Version[]}} */
    const head = await api(`v1/knowledge/${encodeURIComponent(name)}/versions`);
    return head.versions;
  } catch {
    // The list is in shared storage, which can be down while a version still serves.
    return [{ id: version, failures: [] }];
  }
}

/**
 * @param {Version} version
 * @param {string} servingId
 */
function versionRow({ id, chunks, failures }, servingId) {
  const size = chunks === undefined ? "" : `${number(chunks)} chunks`;
  if (id === servingId) return [shortId(id), size, badge(true, "serving")];
  return [shortId(id), size, failures.length ? badge(false, "rejected") : quiet("kept")];
}

/** @param {KnowledgeBase} base */
async function knowledgeCard(base) {
  const versions = await versionsOf(base);
  const rows = versions.toReversed().map((version) => versionRow(version, base.version));
  const title = element("strong", "", base.name);
  return element("article", "", title, table(rows, "No version yet."), badge(false, base.build_error ?? ""));
}

/** @param {Tool} tool */
function toolRow({ name, calls, in_service }) {
  const counts = Object.entries(calls).map(([outcome, count]) => `${number(count)} ${outcome}`);
  return [name, quiet(counts.join(", ") || "no calls"), badge(in_service, in_service ? "up" : "down")];
}

/** @param {Decision} decision */
function decisionRow({ intent, upstream, status, fault }) {
  return [intent ?? "", quiet(upstream ?? ""), badge(!fault, `${status} ${fault ?? ""}`)];
}

/** @param {string[]} tenants */
function showTenants(tenants) {
  const chosen = tenantField.value;
  const listed = [...tenantField.options].map((option) => option.value);
  if (listed.join() !== tenants.join()) {
    tenantField.replaceChildren(...tenants.map((name) => new Option(name, name, false, name === chosen)));
  }
  byId("tenant-field", HTMLElement).hidden = tenants.length === 0;
}

/** @param {Status} status */
function showProxies({ proxies, bundles }) {
  const rows = proxies.map(({ proxy, workers, bundle }) => [
    proxy,
    quiet(`${workers} VMs`),
    badge(bundle === bundles.offered, shortId(bundle)),
  ]);
  show("proxies", table(rows, "No proxy polls this sidecar."));
}

async function refresh() {
  /** @type {[Status, {decisions: Decision[]}]} */
  const [status, { decisions }] = await Promise.all([api("v1/status"), api("v1/decisions?limit=8")]);
  const { offered, pinned } = status.bundles;
  const pin = pinned === offered ? " (pinned)" : "";
  show("summary", `${status.version} · ${status.mode} · bundle `, shortId(offered), pin);
  showTenants(status.tenants);

  const bases = await Promise.all(status.knowledge.map(knowledgeCard));
  show("knowledge", ...(bases.length ? bases : [quiet("None is configured.")]));
  show("health", table(status.tools.map(toolRow), "None is configured."));
  showProxies(status);
  show("decisions", table(decisions.map(decisionRow), "None yet."));
}

tokenField.value = sessionStorage.getItem("token") ?? "";
tokenField.addEventListener("input", () => {
  sessionStorage.setItem("token", tokenField.value);
  attempt(refresh);
});
form.addEventListener("submit", (event) => {
  event.preventDefault();
  attempt(explain);
});
messageField.addEventListener("keydown", (event) => {
  // Enter also confirms a word in a Chinese input method.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  form.requestSubmit();
});

for (;;) {
  if (!document.hidden) await attempt(refresh);
  await new Promise((resolve) => setTimeout(resolve, REFRESH_MS));
}
