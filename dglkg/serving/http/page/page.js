// Names come from the user's data, so they only ever enter the page as text, never as HTML.

const MATCHES_SHOWN = 6;
const TYPING_PAUSE_MS = 150;

const byId = (id) => document.getElementById(id);
const liked = new Map(); // the name of each item on the list, by its id
const newestCall = new Map(); // by route
let token = "";

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children);
  return made;
}

function button(className, text, description, onClick) {
  const made = element("button", className, text);
  made.setAttribute("aria-label", description);
  made.addEventListener("click", onClick);
  return made;
}

function showProblem(text) {
  byId("problem").textContent = text;
  byId("problem").hidden = !text;
}

// Gives the answer's body. Gives null after a failure, and when a newer call to the same route has begun.
async function ask(route, { query = {}, body } = {}) {
  const call = Symbol();
  newestCall.set(route, call);
  try {
    const response = await fetch(`${route}?${new URLSearchParams(query)}`, {
      method: body ? "POST" : "GET",
      headers: { "Content-Type": "application/json", ...(token && { Authorization: `Bearer ${token}` }) },
      body: JSON.stringify(body),
    });
    const answer = await response.json();
    if (newestCall.get(route) !== call) return null;
    if (response.ok) return answer;
    if (response.status === 401) {
      byId("token-form").hidden = false;
      showProblem(token ? "That is not the server’s token." : "");
    } else {
      showProblem(answer.detail);
    }
  } catch {
    showProblem("The server did not answer.");
  }
  return null;
}

async function showIdentity() {
  const health = await ask("health");
  if (!health) return;
  const count = (number) => number.toLocaleString("en");
  byId("identity").textContent =
    `${health.run} · ${health.model} · ${count(health.items)} items · ${count(health.users)} users`;
}

async function showMatches() {
  const answer = await ask("items", { query: { search: byId("search").value, k: 50 } });
  if (!answer) return;
  const rows = answer.items
    .filter(({ item }) => !liked.has(item))
    .slice(0, MATCHES_SHOWN)
    .map(({ item, name }) => element("li", "", button("match", name, `Add ${name}`, () => add(item, name))));
  byId("matches").replaceChildren(...(rows.length ? rows : [element("li", "soft", "No other item matches.")]));
}

function showList() {
  const rows = [...liked].map(([item, name]) =>
    element("li", "", button("chosen", name, `Remove ${name}`, () => remove(item))),
  );
  byId("liked").replaceChildren(...(rows.length ? rows : [element("li", "soft", "Nothing yet.")]));
}

async function showRecommendations() {
  const answer = await ask("recommend", { body: { liked: [...liked.keys()], explain: true, paths: 2 } });
  if (!answer) return;
  const rows = answer.recommendations;
  byId("results-title").textContent = !rows.length
    ? "No items are left to recommend"
    : rows[0].fallback
      ? "Popular items, until you choose some"
      : "Recommended for you";
  byId("recommendations").replaceChildren(...rows.map(recommendation));
}

function recommendation(row) {
  const title = element(
    "div",
    "title",
    element("span", "rank", row.rank),
    element("h3", "", row.name),
    button("", "Add", `Add ${row.name} to your list`, () => add(row.item, row.name)),
  );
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
  drawing.setAttribute("aria-hidden", "true"); // The sentence says the same.
  return element("div", "reason", element("p", "", path.sentence), drawing);
}

function add(item, name) {
  liked.set(item, name);
  refresh();
}

function remove(item) {
  liked.delete(item);
  refresh();
}

function refresh() {
  showProblem("");
  showList();
  showIdentity();
  showMatches();
  showRecommendations();
}

let typingTimer;
byId("search").addEventListener("input", () => {
  clearTimeout(typingTimer);
  typingTimer = setTimeout(showMatches, TYPING_PAUSE_MS);
});
byId("token-form").addEventListener("submit", (event) => {
  event.preventDefault();
  token = byId("token").value.trim();
  byId("token-form").hidden = true;
  refresh();
});
refresh();
