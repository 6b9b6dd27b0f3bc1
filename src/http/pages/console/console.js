// Callers' text reaches the page only as text nodes. The page's policy forbids HTML from strings.

const find = (selector) => document.querySelector(selector);
const dialog = find("#confirm");
const RECENT_MILLIS = 86_400_000;
const ACTS = {
  complete: { button: "Complete…", title: "Complete this grant?", go: "complete it", done: "completed", route: "complete" },
  release: { button: "Release…", title: "Release this grant?", go: "release it", done: "released", route: "release" },
  correct: { button: "Correct the result…", title: "Replace this result?", go: "replace it", done: "corrected", route: "override", state: "completed" },
  reopen: { button: "Let it run again…", title: "Let this work run again?", go: "release it", done: "released", route: "override", state: "released" },
};
const ACTS_IN_STATE = { granted: ["complete", "release"], completed: ["correct", "reopen"] };
let apiKey = "";
let nextPage = null;

function element(tag, ...children) {
  const made = document.createElement(tag);
  made.append(...children);
  return made;
}

function say(place, text) {
  place.textContent = text;
  place.hidden = !text;
}

// Paths are relative, so the page also works behind a proxy that adds a prefix.
const address = (path) => new URL(path, location.href);

// The key has a header of its own, since a proxy's login may need Authorization.
async function call(path, body) {
  const headers = { "Content-Type": "application/json", ...(apiKey && { "X-API-Key": apiKey }) };
  const response = await fetch(address(path), { method: "POST", headers, body });
  const text = await response.text();
  if (!response.headers.get("Content-Type")?.includes("json")) throw new Error(`The reply was ${response.status}, and not from idemtoken.`);
  const reply = JSON.parse(text);
  if (response.status === 401) find("#sign-in").hidden = false;
  if (response.status === 403 && apiKey) find("#sign-in").hidden = false;
  if (response.status === 401) throw new Error(apiKey ? "That API key is not known." : "This service needs an API key with the role admin.");
  if (!response.ok) throw new Error(`${reply.code}: ${reply.detail}`);
  return { reply, text, now: Date.parse(response.headers.get("Date")) };
}

// Runs a step, and shows what went wrong in it.
async function trying(step, place = find("#problem")) {
  say(place, "");
  try {
    await step();
  } catch (error) {
    say(place, error.message);
  }
}

function onSubmit(form, step, place) {
  form.onsubmit = (event) => {
    event.preventDefault();
    trying(() => step(filledIn(form)), place);
  };
}

function filledIn(form) {
  return Object.fromEntries([...new FormData(form)].filter(([, value]) => value !== ""));
}

function duration(millis) {
  const seconds = Math.max(0, Math.round(millis / 1000));
  for (const [unit, length] of [["d", 86400], ["h", 3600], ["min", 60]]) {
    if (seconds >= 2 * length) return `${Math.floor(seconds / length)} ${unit}`;
  }
  return `${seconds} s`;
}

function lease(grant, now) {
  if (!grant.lease_expires_at) return "none";
  const left = Date.parse(grant.lease_expires_at) - now;
  return left > 0 ? `ends in ${duration(left)}` : `lapsed ${duration(-left)} ago`;
}

function row(grant, now) {
  const fence = grant.takeover ? `${grant.fence}, after a takeover` : `${grant.fence}`;
  const texts = [duration(now - Date.parse(grant.granted_at)), grant.scope, grant.subject ?? "", grant.token ?? grant.key, fence, lease(grant, now)];
  const cells = texts.map((text) => element("td", text));
  cells.forEach((cell, column) => (cell.dataset.name = find("#grants thead tr").cells[column].textContent));
  cells[0].title = grant.granted_at;
  const actions = element("div", ...buttons(grant, "granted"));
  actions.className = "actions";
  return element("tr", ...cells, element("td", actions));
}

async function showPage(query) {
  const { reply, now } = await call("grants/list", JSON.stringify(query));
  const rows = find("#grants tbody");
  if (!query.cursor) rows.replaceChildren();
  rows.append(...reply.grants.map((grant) => row(grant, now)));
  nextPage = reply.next_cursor && { ...query, cursor: reply.next_cursor };
  find("#grants").hidden = !rows.children.length;
  find("#none").hidden = rows.children.length > 0;
  find("#more").hidden = !nextPage;
  find("#count").textContent = `(${rows.children.length}${nextPage ? " and more" : ""})`;
  await showGauges(now, rows.children.length);
}

async function showGauges(now, shown) {
  const metrics = await (await fetch(address("metrics"))).text();
  const metric = (name) => Number(metrics.match(new RegExp(`^idemtoken_${name} (.+)$`, "m"))?.[1]);
  // The gauge counts every tenant's, and is a few seconds late.
  if (nextPage && metric("open_grants") > shown) find("#count").textContent = `(${shown} shown, ${metric("open_grants")} in all)`;

  const since = metric("store_remembers_since_seconds") * 1000;
  const news = () => `The store may have lost records. It remembers since ${new Date(since).toISOString()}, ${duration(now - since)} ago.`;
  const isNews = metric("store_losses_total") > 0 && now - since < RECENT_MILLIS;
  say(find("#loss"), isNews ? `${news()} Follow "Keys are paused or forgotten" in the runbook.` : "");
}

function showGrants() {
  const filter = filledIn(find("#filter"));
  return showPage({ ...filter, older_than_seconds: Number(filter.older_than_seconds) });
}

async function lookUp({ kind, name, scope, subject }) {
  find("#found").hidden = true;
  const identity = { scope, subject, [kind]: kind === "token" ? name.trim() : name };
  const { reply, text } = await call(`${kind}s/status`, JSON.stringify(identity));
  // The reply is shown as it came: parsing would round a long number in a result.
  const hint = reply.state === "unknown" ? "\n\nThe subject and the scope must match exactly. Unknown does not mean that it never ran." : "";
  find("#found pre").textContent = `${reply.state}\n\n${text}${hint}`;
  find("#found .actions").replaceChildren(...buttons({ ...reply, ...identity }, reply.state));
  find("#found").hidden = false;
}

function buttons(record, state) {
  return (ACTS_IN_STATE[state] ?? []).map((name) => {
    const button = element("button", ACTS[name].button);
    button.onclick = () => askTo(name, record);
    return button;
  });
}

function askTo(name, { scope, subject, token, key, attempt, granted_at }) {
  const act = ACTS[name];
  const holder = { scope, subject, token, key, attempt };
  const form = dialog.querySelector("form");
  const problem = dialog.querySelector("[role=alert]");
  const facts = Object.entries({ ...holder, granted_at }).filter(([, value]) => value != null);
  form.reset();
  say(problem, "");
  find("#confirm-title").textContent = act.title;
  form.elements.go.textContent = `I have checked: ${act.go}`;
  dialog.querySelector("dl").replaceChildren(...facts.flatMap(([name, value]) => [element("dt", name), element("dd", value)]));
  for (const part of dialog.querySelectorAll("[data-for]")) part.hidden = !part.dataset.for.split(" ").includes(name);

  const takesResult = !form.elements.result.closest("[data-for]").hidden;
  let wasWarned = false;
  const go = async ({ result = "" }) => {
    if (takesResult && ["", "null"].includes(result.trim()) && !wasWarned) {
      wasWarned = true;
      throw new Error("The result is blank, so duplicates will not learn which order this was. Press again to store it so.");
    }
    await call(`${token ? "tokens" : "keys"}/${act.route}`, withResult({ ...holder, state: act.state }, takesResult && result.trim()));
    dialog.close();
    find("#found").hidden = true;
    say(find("#notice"), `${token ?? key} is ${act.done}.`);
    await trying(showGrants);
  };
  onSubmit(form, go, problem);
  dialog.showModal();
}

// The result goes out as it was typed, so that no number in it is rounded.
function withResult(holder, result) {
  const body = JSON.stringify(holder);
  if (!result) return body;
  try {
    JSON.parse(result);
  } catch {
    throw new Error('The result is not JSON. Text needs quotes, as in "A-17".');
  }
  return `${body.slice(0, -1)},"result":${result}}`;
}

onSubmit(find("#filter"), showGrants);
onSubmit(find("#lookup"), lookUp);
onSubmit(find("#sign-in"), async ({ key }) => {
  apiKey = key.trim();
  find("#sign-in").reset();
  await showGrants();
  find("#sign-in").hidden = true;
});
find("#more").onclick = () => trying(() => showPage(nextPage));
dialog.querySelector("[name=back]").onclick = () => dialog.close();
trying(showGrants);
