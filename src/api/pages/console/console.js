// Callers' text reaches the page only as text nodes. The page's policy forbids HTML from strings.

const find = (selector) => document.querySelector(selector);
const dialog = find("#confirm");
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
async function call(path, body) {
  const headers = { "Content-Type": "application/json", ...(apiKey && { Authorization: `Bearer ${apiKey}` }) };
  const response = await fetch(path, { method: "POST", headers, body });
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
  const holder = grant.takeover ? `${grant.fence}, after a takeover` : `${grant.fence}`;
  const texts = [duration(now - Date.parse(grant.granted_at)), grant.scope, grant.subject ?? "", grant.token ?? grant.key, holder, lease(grant, now)];
  const cells = texts.map((text) => element("td", text));
  cells[0].title = grant.granted_at;
  const actions = element("div", ...settleButtons(grant));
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
  find("#found .actions").replaceChildren(...(reply.state === "granted" ? settleButtons({ ...reply, ...identity }) : []));
  find("#found").hidden = false;
}

function settleButtons(grant) {
  return [["Complete…", "complete"], ["Release…", "release"]].map(([label, verb]) => {
    const button = element("button", label);
    button.onclick = () => askToSettle(grant, verb);
    return button;
  });
}

function askToSettle({ scope, subject, token, key, attempt, granted_at }, verb) {
  const holder = { scope, subject, token, key, attempt };
  const form = dialog.querySelector("form");
  const problem = dialog.querySelector("[role=alert]");
  const facts = Object.entries({ ...holder, granted_at }).filter(([, value]) => value != null);
  form.reset();
  say(problem, "");
  find("#confirm-title").textContent = verb === "complete" ? "Complete this grant?" : "Release this grant?";
  form.elements.go.textContent = `I have checked: ${verb} it`;
  dialog.querySelector("dl").replaceChildren(...facts.flatMap(([name, value]) => [element("dt", name), element("dd", value)]));
  for (const part of dialog.querySelectorAll("[data-for]")) part.hidden = part.dataset.for !== verb;

  const settle = async ({ result }) => {
    await call(`${token ? "tokens" : "keys"}/${verb}`, withResult(holder, verb === "complete" && result?.trim()));
    dialog.close();
    find("#found").hidden = true;
    say(find("#notice"), `${token ?? key} is ${verb}d.`);
    await trying(showGrants);
  };
  onSubmit(form, settle, problem);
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
