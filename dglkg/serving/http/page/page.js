// Names come from the user's data, so they only ever enter the page as text, never as HTML.

const MATCHES_SHOWN = 5;
const TYPING_PAUSE_MS = 150;
const POLL_MS = 3000;
const HEALTH_PATIENCE_MS = 10000;
const SIGNS = { "=": "is", "!=": "is not", "<": "is under", "<=": "is at most", ">": "is over", ">=": "is at least" };
const NOTHING_UNKNOWN = { user: [], liked: [], where: [] };

// What the person has chosen. It lasts as long as the tab.
const chosen = {
  token: "",
  user: "",
  onlySeen: false,
  liked: [], // {item, name, fact}, oldest first
  rules: [], // {relation, sign, value} for `where`, and {relation, most} for `max_per`
};

// What we know of the server.
const server = {
  health: null,
  relations: [],
  isDown: false,
  isBusy: false, // with our request for a list
  hasSwitched: false, // to another run, since the last choice
  refusal: "", // of that request
  unknown: NOTHING_UNKNOWN,
  settledRun: null, // the id of the run that gave it a final answer
};

const byId = (id) => document.getElementById(id);
const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

// Asking the server

// Gives the answer's body. A failure is an error with the answer's `status`, if there was one.
async function ask(route, { body, signal } = {}) {
  // A header is sent with a byte for each character, and the server expects the token in UTF-8.
  const token = String.fromCharCode(...new TextEncoder().encode(chosen.token));
  const headers = token ? { Authorization: `Bearer ${token}` } : {};
  let response, answer;
  try {
    response = await fetch(route, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body), signal });
    answer = await response.json();
  } catch (error) {
    if (error.name === "AbortError") throw error;
  }
  server.isDown = !answer; // A proxy's page of excuses is no answer either.
  if (server.isDown) server.settledRun = null;
  showState();
  if (!answer) throw new Error("The server does not answer.");
  if (!response.ok) throw Object.assign(new Error(answer.detail), { status: response.status });
  return answer;
}

// Makes a function whose every call cancels the one before, so that a late answer cannot replace a newer one.
function newestOnly(work) {
  let running;
  return () => {
    running?.abort();
    running = new AbortController();
    return work(running.signal);
  };
}

async function findItems(search, signal) {
  return (await ask(`items?${new URLSearchParams({ search, k: MATCHES_SHOWN })}`, { signal })).items;
}

// An answer's `unknown` mixes users, items and values, which may be spelt alike, so each kind is asked alone.
async function unknownByKind(request, signal) {
  const kinds = Object.keys(NOTHING_UNKNOWN).map(async (kind) => {
    const body = { [kind]: request[kind], k: 1 };
    return [kind, request[kind]?.length ? (await ask("recommend", { body, signal })).unknown : []];
  });
  return Object.fromEntries(await Promise.all(kinds));
}

const loadRecommendations = newestOnly(async (signal) => {
  const request = {
    user: chosen.user || null,
    liked: chosen.liked.map(({ item }) => item),
    where: chosen.rules.filter(({ sign }) => sign).map(({ relation, sign, value }) => relation + sign + value),
    max_per: Object.fromEntries(chosen.rules.filter(({ most }) => most).map(({ relation, most }) => [relation, most])),
    only_seen: chosen.onlySeen,
  };
  server.isBusy = true;
  showState();
  try {
    const answer = await ask("recommend", { body: { ...request, explain: true, paths: 2 }, signal });
    const unknown = answer.unknown.length ? await unknownByKind(request, signal) : NOTHING_UNKNOWN;
    Object.assign(server, { unknown, refusal: "", settledRun: answer.run });
    showTokenForm(false);
    showRecommendations(answer.recommendations);
    if (answer.run !== server.health?.id) loadHealth();
  } catch (error) {
    if (signal.aborted) return;
    // Asking the same run again would not mend a mistake in the request, but other failures may pass.
    Object.assign(server, { refusal: error.message, settledRun: error.status < 500 ? server.health?.id : null });
    if (error.status < 500) showTokenForm(error.status === 401);
  }
  server.isBusy = false;
  showUnknown();
  showState();
});

const loadMatches = newestOnly(async (signal) => {
  try {
    showMatches(await findItems(byId("search").value, signal));
  } catch (error) {
    if (!signal.aborted) fill("matches", [], `The search failed: ${error.message}`);
  }
});

const loadRelations = newestOnly(async (signal) => {
  try {
    server.relations = (await ask("relations", { signal })).relations;
    showRelations();
  } catch (error) {
    if (error.status >= 500) server.settledRun = null;
  }
});

async function loadHealth() {
  const health = await ask("health", { signal: AbortSignal.timeout(HEALTH_PATIENCE_MS) }).catch(() => null);
  if (!health) return;
  if (server.health && server.health.id !== health.id) {
    server.hasSwitched = true;
    loadMatches();
    loadRelations();
  }
  server.health = health;
  const { run, model, items, users } = health;
  byId("identity").textContent = [run, model, count(items, "item"), count(users, "user")].join(" · ");
  showState();
}

function loadAll() {
  loadMatches();
  loadRelations();
  loadRecommendations();
}

// Notices that the server has stopped, has come back, or serves another run.
async function watch() {
  if (!document.hidden) {
    await loadHealth();
    if (!server.isDown && !server.isBusy && server.settledRun !== server.health?.id) loadAll();
  }
  setTimeout(watch, POLL_MS);
}

// Drawing

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, content, description, onClick) {
  return Object.assign(element("button", className, content), { ariaLabel: description, onclick: onClick });
}

// Replaces a list's rows. If the focus was on one of its buttons, it goes to the one now in that place.
function fill(id, rows, whenEmpty) {
  const list = byId(id);
  const focused = document.activeElement;
  const oldRow = [...list.children].findIndex((row) => row.contains(focused));
  const place = [...(list.children[oldRow]?.querySelectorAll("button") ?? [])].indexOf(focused);
  const preventScroll = !focused.matches(":focus-visible");
  list.replaceChildren(...(rows.length ? rows : [element("li", "soft", whenEmpty)]));
  if (oldRow >= 0) ((rows[oldRow] ?? rows.at(-1))?.querySelectorAll("button")[place] ?? list).focus({ preventScroll });
}

// An item's name, with what tells it from its namesakes: as a `label` to show, and as `text` to read out.
function named({ item, name, fact }, others) {
  const isShared = fact || others.some((other) => other.name === name && other.item !== item);
  const detail = isShared ? [fact, `id ${item}`].filter(Boolean).join(" · ") : "";
  const label = element("span", "name", element("bdi", "", name), element("small", "soft", detail));
  return { label, text: detail ? `${name} (${detail})` : name };
}

function showState() {
  const lacking = server.unknown.liked.length;
  const notes = [
    server.hasSwitched && `The server has switched to the run “${server.health.run}”.`,
    lacking && `This run lacks ${count(lacking, "item")} that you chose.`,
  ].filter(Boolean);
  const [state, text] = [
    server.isDown && ["failed", "The server does not answer, so the list may be out of date. Trying again…"],
    server.isBusy && ["waiting", "Waiting for the server…"],
    !byId("token-form").hidden && ["waiting", "Waiting for the token."],
    server.refusal && ["failed", `The list is out of date: ${server.refusal}`],
    server.settledRun !== server.health?.id && ["waiting", "Waiting for the server…"],
    [notes.length ? "noted" : "current", [...notes, "The list is up to date."].join(" ")],
  ].find(Boolean);
  document.body.dataset.state = state;
  // A screen reader would read the same words out again at each poll.
  if (byId("state").textContent !== text) byId("state").textContent = text;
}

function showTokenForm(isNeeded) {
  const changes = byId("token-form").hidden === isNeeded;
  byId("token-form").hidden = !isNeeded;
  byId("columns").hidden = isNeeded;
  byId("token-problem").textContent = isNeeded && chosen.token ? "That is not the server’s token." : "";
  if (changes) byId(isNeeded ? "token" : "search").focus();
}

function showMatches(items) {
  const rows = items.map((item) => {
    const { label, text } = named(item, items);
    return element("li", "", button("match", label, `Add ${text}`, () => add(item)));
  });
  fill("matches", rows, "No item matches.");
}

function showChoices() {
  const items = chosen.liked.map((item, place) => {
    const { label, text } = named(item, chosen.liked);
    const mover = (symbol, words, to) =>
      Object.assign(button("icon", symbol, `Move ${text} ${words}`, () => move(place, to)), {
        ariaDisabled: !chosen.liked[to], // A disabled button would drop the focus.
      });
    label.append(element("small", "warning"));
    const remover = button("icon", "×", `Remove ${text}`, () => change(() => chosen.liked.splice(place, 1)));
    const buttons = [mover("↑", "earlier", place - 1), mover("↓", "later", place + 1), remover];
    return element("li", "choice", element("span", "rank", place + 1), label, ...buttons);
  });
  fill("liked", items, "Nothing yet.");
  const rules = chosen.rules.map((rule, place) => {
    const text = rule.most ? `At most ${rule.most} per ${rule.relation}` : `${rule.relation} ${SIGNS[rule.sign]} ${rule.value}`;
    const remover = button("icon", "×", `Remove ${text}`, () => change(() => chosen.rules.splice(place, 1)));
    return element("li", "choice", element("span", "name", text, element("small", "warning")), remover);
  });
  fill("rules", rules, "None yet.");
  showUnknown();
}

// This leaves the rows in place, because a click on a button that is replaced meanwhile is lost.
function showUnknown() {
  const { user, liked, where } = server.unknown;
  const warn = (id, isUnknown, text) =>
    byId(id).querySelectorAll(".warning").forEach((note, place) => (note.textContent = isUnknown(place) ? text : ""));
  warn("user-form", () => user.length, `No user has the id “${user[0]}”, so the list is for a new visitor.`);
  warn("liked", (place) => liked.includes(chosen.liked[place].item), "Not in this run, so it is ignored.");
  warn("rules", (place) => where.includes(chosen.rules[place].value), "No item has this value.");
}

// Replaces a menu's [value, text] pairs, and keeps its choice if that is among them.
function offer(id, pairs) {
  const before = byId(id).value;
  byId(id).replaceChildren(...pairs.map(([value, text]) => new Option(text ?? value, value, false, value === before)));
}

function showRelations() {
  byId("ruling").hidden = !server.relations.length && !chosen.rules.length;
  for (const id of ["relation", "capped"]) offer(id, server.relations.map(({ name }) => [name]));
  const { numeric, values = [] } = server.relations[byId("relation").selectedIndex] ?? {};
  offer("sign", Object.entries(SIGNS).filter(([sign]) => numeric || !isComparison(sign)));
  const needsNumber = isComparison(byId("sign").value);
  offer("values", needsNumber ? [] : values.map((value) => [value]));
  Object.assign(byId("value"), {
    type: needsNumber ? "number" : "text",
    step: "any",
    placeholder: needsNumber ? "A number" : `Such as ${values[0] ?? "…"}`,
  });
}

function isComparison(sign) {
  return /[<>]/.test(sign);
}

function showRecommendations(rows) {
  const whom = chosen.user && !server.unknown.user.length ? `user ${chosen.user}` : "you";
  byId("results-title").textContent = chosen.onlySeen
    ? `For ${whom} to buy again`
    : rows[0]?.fallback
      ? "Popular items, until there is more to go on"
      : `Recommended for ${whom}`;
  const advice = chosen.rules.length ? "Try fewer rules." : chosen.onlySeen ? "Choose a user or some items." : "";
  fill("recommendations", rows.map((row) => recommendation(row, rows)), `No item fits. ${advice}`);
}

function recommendation(row, rows) {
  const { label, text } = named(row, rows);
  const adder = button("", "Add", `Add ${text} to your choices`, () => add(row));
  const title = element("div", "title", element("span", "rank", row.rank), element("h3", "", label), adder);
  const note = row.fallback ? [] : [element("p", "soft", row.reason)];
  return element("li", "card", title, ...(row.paths.length ? row.paths.map(reason) : note));
}

// A reason is its sentence, and its path as a chain of nodes. An arrow points from a triple's head to its tail.
function reason(path) {
  const node = (place) => {
    const kind = ["user", "item"].includes(path.types[place]) ? path.types[place] : "entity";
    return element("span", `node ${kind}`, path.captions[place]);
  };
  const hops = path.labels.map((label, hop) =>
    element("span", "hop", element("span", path.inverse[hop] ? "arrow back" : "arrow", label), node(hop + 1)),
  );
  const drawing = element("div", "path", node(0), ...hops);
  drawing.ariaHidden = true; // The sentence says the same.
  return element("div", "reason", element("p", "", path.sentence), drawing);
}

// Choosing

// A browser may forbid storage. The page then works, and forgets at a reload.
function withStorage(work) {
  try {
    work(sessionStorage, `dglkg ${location.pathname}`);
  } catch {}
}

function change(edit) {
  edit();
  withStorage((storage, key) => storage.setItem(key, JSON.stringify(chosen)));
  server.hasSwitched = false;
  showChoices();
  loadRecommendations();
}

function add({ item, name, fact }) {
  change(() => chosen.liked.push({ item, name, fact }));
}

function move(from, to) {
  if (!chosen.liked[to]) return;
  change(() => chosen.liked.splice(to, 0, ...chosen.liked.splice(from, 1)));
  byId("liked").children[to].querySelectorAll("button")[to < from ? 0 : 1].focus();
}

// The rule replaces an equal one, or an earlier limit on the same relation.
function addRule(rule) {
  const differs = (other) => ["relation", "sign", "value"].some((key) => other[key] !== rule[key]);
  change(() => (chosen.rules = [...chosen.rules.filter(differs), rule]));
}

function onSubmit(id, work) {
  byId(id).addEventListener("submit", (event) => {
    event.preventDefault();
    work();
  });
}

onSubmit("token-form", () => {
  const token = byId("token").value.trim();
  if (!token || /\p{Cc}/u.test(token)) {
    byId("token-problem").textContent = token ? "A token cannot hold control characters." : "Type the token first.";
    return;
  }
  byId("token-problem").textContent = "";
  change(() => (chosen.token = token));
  loadMatches();
  loadRelations();
});
onSubmit("search-form", async () => {
  const search = byId("search").value.trim();
  byId("search").select(); // The next search then replaces this one.
  // The matches on show may be those of an earlier keystroke.
  const [first] = search ? await findItems(search).catch(() => []) : [];
  if (first) add(first);
});
onSubmit("user-form", () => change(() => (chosen.user = byId("user").value.trim())));
onSubmit("where-form", () => {
  addRule({ relation: byId("relation").value, sign: byId("sign").value, value: byId("value").value.trim() });
  byId("value").value = "";
});
onSubmit("cap-form", () => addRule({ relation: byId("capped").value, most: byId("most").valueAsNumber }));

let typingTimer;
byId("search").addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(loadMatches, TYPING_PAUSE_MS);
});
byId("user").addEventListener("input", ({ target }) => target.value || change(() => (chosen.user = "")));
byId("only-seen").addEventListener("change", ({ target }) => change(() => (chosen.onlySeen = target.checked)));
for (const id of ["relation", "sign"]) byId(id).addEventListener("change", showRelations);

// A double click's second half, or a held Enter, would act on whatever has just moved into that place.
function ignoreRepeat(event) {
  const isRepeat = event.key === "Enter" ? event.repeat : event.detail > 1 && event.target.closest("button, label");
  if (!isRepeat) return;
  event.preventDefault();
  event.stopPropagation();
}
for (const type of ["mousedown", "click", "keydown"]) addEventListener(type, ignoreRepeat, { capture: true });

withStorage((storage, key) => Object.assign(chosen, JSON.parse(storage.getItem(key))));
byId("user").value = chosen.user;
byId("only-seen").checked = chosen.onlySeen;
showChoices();
showState();
await loadHealth();
loadAll();
setTimeout(watch, POLL_MS);
