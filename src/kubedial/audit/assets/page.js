"use strict";

const audit = JSON.parse(document.getElementById("audit").textContent);
const MOST_ROWS = 100;
const MOST_COLUMNS = 60;
const MOST_NAMES = 200;
// Control characters, and those that reorder the text around them.
const UNPRINTABLE = /[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069]/g;

const byId = (id) => document.getElementById(id);
const own = (object, key) => (Object.hasOwn(object, key) ? object[key] : undefined);
const sum = (numbers) => numbers.reduce((total, each) => total + each, 0);
const counted = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const formatValue = (value) =>
  value == null ? "unset" : typeof value === "string" && value ? value : JSON.stringify(value);

/** Creates every element of the page. A string becomes a text node, and is never read as markup. */
function element(kind, ...children) {
  const [tag, ...classes] = kind.split(".");
  const made = document.createElement(tag);
  made.classList.add(...classes);
  const escaped = (found) => `\\u${found.charCodeAt(0).toString(16).padStart(4, "0")}`;
  for (const child of children.flat().filter(Boolean)) {
    made.append(typeof child === "string" ? child.replace(UNPRINTABLE, escaped) : child);
  }
  return made;
}

function fill(id, ...children) {
  byId(id).replaceChildren(...element("div", ...children).childNodes);
}

function button(kind, details, ...children) {
  const made = element(kind, ...children);
  made.addEventListener("click", () => {
    document.querySelector(".chosen")?.classList.remove("chosen");
    made.classList.add("chosen");
    fill("detail", ...details());
  });
  return made;
}

const breakable = (field) => field.split(/(?=\.)/).flatMap((part) => [element("wbr"), part]);

function listing(title, lines) {
  const items = lines.slice(0, MOST_NAMES).map((line) => element("li", line));
  return lines.length ? [element("h3", title), element("ul", items), rest(lines, MOST_NAMES)] : [];
}

function rest(items, most) {
  const left = (items.length - most).toLocaleString("en");
  return items.length > most && element("p.quiet", `and ${left} more. The filter narrows them.`);
}

const nodes = new Map(audit.nodes.map((node) => [node.name, node]));
const labelsOf = (name) => Object.entries(nodes.get(name)?.labels ?? {}).map((l) => l.join("="));
const nodeText = new Map(audit.nodes.map(({ name, kubeletVersion }) =>
  [name, [name, kubeletVersion, ...labelsOf(name)].join("\n").toLowerCase()]));
const fields = [...new Set(audit.groups.flatMap((g) => g.differences.map((d) => d.field)))].sort();

const query = () => byId("filter").value.trim().toLowerCase();
const matches = (...texts) => texts.some((text) => text.toLowerCase().includes(query()));
const matching = (names, wanted = query()) => names.filter((n) => nodeText.get(n)?.includes(wanted));

function valueIn(key, field) {
  const { values, release } = audit.configurations[key];
  return Object.hasOwn(values, field) ? values[field] : own(audit.defaults[release], field);
}

const valueOf = (group, field) => formatValue(valueIn(group.configurations[0], field));

function nodeListing(names) {
  const unconfirmed = (name) => (nodes.get(name)?.source === "report" ? " (by its report)" : "");
  const shown = matching(names).length ? matching(names) : names;
  return listing(counted(shown.length, "node"), shown.map((name) => name + unconfirmed(name)));
}

function valueDetails(group, field) {
  const sources = new Map();
  const defaults = new Set();
  for (const key of group.configurations) {
    const { origins, release } = audit.configurations[key];
    const size = group.nodes.filter((name) => nodes.get(name)?.configuration === key).length;
    const known = Object.entries(own(origins, field) ?? {});
    const atDefault = size - sum(known.map(([, count]) => count));
    for (const [source, count] of [...known, [`the default of kubelet ${release}`, atDefault]]) {
      if (count > 0) sources.set(source, (sources.get(source) ?? 0) + count);
    }
    defaults.add(`kubelet ${release}: ${formatValue(own(audit.defaults[release], field))}`);
  }
  const difference = group.differences.find((each) => each.field === field);
  const members = new Set(group.nodes);
  const findings = audit.findings.filter((f) => f.field === field && f.nodes.some((n) => members.has(n)));
  return [
    element("h2", breakable(field)),
    listing(`In group ${group.name}`, [valueOf(group, field)]),
    listing("Comes from", [...sources].map(([source, n]) => `${source} (${counted(n, "node")})`)),
    listing(`In group ${group.comparedWith}`, difference ? [formatValue(difference.before)] : []),
    listing("Default", [...defaults]),
    listing("Findings", findings.map((each) => each.message)),
    nodeListing(group.nodes),
  ];
}

function groupDetails(group) {
  const { values } = audit.configurations[group.configurations[0]];
  const commonLabels = group.nodes.map(labelsOf).reduce((a, b) => a.filter((l) => b.includes(l)));
  return [
    element("h2", `Group ${group.name}`),
    listing("Not at the default", Object.entries(values).map(([f, v]) => `${f}: ${formatValue(v)}`)),
    listing("Labels in common", commonLabels),
    nodeListing(group.nodes),
  ];
}

function row(group, columns) {
  const which = group.label ?? group.nodes.slice(0, 2).join(", ") + (group.nodes[2] ? ", \u2026" : "");
  const title = [element("b", group.name), ` ${counted(group.nodes.length, "node")} `];
  title.push(group.odd && element("span.badge", "odd"), element("small", which));
  const cells = columns.map((field) => {
    const differs = group.differences.some((each) => each.field === field);
    const unusual = valueOf(group, field) !== valueOf(audit.groups[0], field) && isSet(group, field);
    const kind = differs && group.odd ? "button.odd" : differs || unusual ? "button.differs" : "button";
    return element("td", button(kind, () => valueDetails(group, field), valueOf(group, field)));
  });
  return element("tr", element("th", button("button", () => groupDetails(group), title)), cells);
}

function isSet(group, field) {
  const keys = [group, audit.groups[0]].map((each) => each.configurations[0]);
  return keys.some((key) => Object.hasOwn(audit.configurations[key].values, field));
}

function drawMap() {
  const named = fields.filter((field) => matches(field));
  const has = (group) =>
    matching(group.nodes).length || matches(...fields.map((field) => valueOf(group, field)));
  const found = named.length ? audit.groups : audit.groups.filter(has);
  const columns = named.length ? named : fields;
  const shown = columns.slice(0, MOST_COLUMNS);
  const heading = (field) => element("th", breakable(field));
  const table = element(
    "table",
    element("thead", element("tr", element("th"), shown.map(heading))),
    element("tbody", found.slice(0, MOST_ROWS).map((group) => row(group, shown))),
  );
  const note = !found.length ? "No group matches." : !fields.length && "They are all configured alike.";
  fill("map", element("h2", "Groups, and the fields that differ"), note && element("p.quiet", note),
    found.length && element("div.scroll", table), rest(found, MOST_ROWS), rest(columns, MOST_COLUMNS));
}

// In the order in which they are drawn. The first two make up what is reserved.
const PARTS = [
  ["host", "Used by the host", (split) => split.host - split.hostBeyondReserved],
  ["reserved", "Reserved, not used", (split) => split.reserved - split.host + split.hostBeyondReserved],
  ["beyond", "Used by the host, not reserved", (split) => split.hostBeyondReserved],
  ["requested", "Requested by pods", (split) => split.requested],
  ["free", "Free", (split) => split.free],
];

function formatAmount(resource, amount) {
  const units = resource === "cpu" ? [[1000, " CPUs"], [1, "m"]] : [[2 ** 40, " TiB"], [2 ** 30, " GiB"], [2 ** 20, " MiB"]];
  const [size, unit] = units.find(([each]) => amount >= 2 * each) ?? units.at(-1);
  return (amount / size).toLocaleString("en", { maximumFractionDigits: amount < 100 * size ? 1 : 0 }) + unit;
}

function bar(resource, split) {
  const amount = (value) => formatAmount(resource, value);
  const parts = PARTS.filter(([, , sizeOf]) => sizeOf(split) > 0).map(([kind, title, sizeOf]) => {
    const part = element(`span.${kind}`);
    part.style.flexGrow = sizeOf(split);
    part.title = `${title}: ${amount(sizeOf(split))}`;
    return part;
  });
  const figures = [["reserved", split.reserved], ["host", split.host], ["requested", split.requested], ["free", split.free]];
  const text = figures.map(([name, value]) => `${name} ${amount(value)}`).join(" \u00b7 ");
  const name = element("span", resource === "cpu" ? "CPU" : "Memory", element("small", amount(split.capacity)));
  return element("div.split", name, element("div", element("div.bar", parts), element("small", text)));
}

function drawCapacity() {
  const pools = audit.pools ?? [];
  const nameOf = (pool) => pool.label ?? (pools.length > 1 ? "Other nodes" : "All nodes");
  const found = pools.filter((pool) => matching(pool.nodes).length);
  const item = (pool) => {
    const details = () => [element("h2", nameOf(pool)), nodeListing(pool.nodes)];
    const unknown = pool.unmeasured && element("span.quiet", `, of which ${pool.unmeasured} not measured`);
    const title = element("p", element("b", nameOf(pool)), " ", button("button", details, counted(pool.nodes.length, "node")), unknown);
    return element("li.problem", title, Object.entries(pool.resources).map((each) => bar(...each)));
  };
  const legend = element("ul.legend", PARTS.map(([kind, title]) => element("li", element(`span.${kind}`), title)));
  const list = element("ul", found.slice(0, MOST_ROWS).map(item));
  fill("capacity", found.length ? [element("h2", "Capacity of each pool"), legend, list, rest(found, MOST_ROWS)] : []);
}

const BADGES = { warning: "span.badge", note: "span.badge.note" };

function drawProblems(id, title, problems) {
  const found = problems.filter((p) => matches(p.rule, p.field, p.message) || matching(p.nodes).length);
  const item = ({ severity, rule, message, fix, cis, nodes: names }) => {
    const badge = element(BADGES[severity] ?? "span.badge.error", severity);
    const details = () => [element("h2", rule), element("p", message), nodeListing(names)];
    const where = button("button", details, names.length > 1 ? counted(names.length, "node") : names[0]);
    return element("li.problem", element("p", badge, " ", element("code", rule), " on ", where),
      element("p", cis ? `${message} (CIS ${cis})` : message), element("p.quiet", fix));
  };
  const list = element("ul", found.slice(0, MOST_ROWS).map(item));
  fill(id, found.length ? [element("h2", title), list, rest(found, MOST_ROWS)] : []);
}

function draw() {
  drawMap();
  drawCapacity();
  const unread = audit.unread.map((u) => ({ ...u, severity: "unread", rule: u.reason, field: "" }));
  drawProblems("unread", "Nodes that could not be read", unread);
  drawProblems("findings", "Findings", audit.findings);
}

function drawHeader() {
  const severe = (severity) => audit.findings.filter((each) => each.severity === severity).length;
  const read = audit.nodes.filter((node) => node.source === "configz").length;
  const totals = [
    ["Nodes read", read, "li"],
    ["Groups", audit.groups.length, "li"],
    ["Odd nodes", sum(audit.groups.filter((g) => g.odd).map((g) => g.nodes.length)), "li.warning"],
    ["Nodes unread", audit.nodes.length - read, "li.error"],
    ["Errors", severe("error"), "li.error"],
    ["Warnings", severe("warning"), "li.warning"],
  ];
  fill("totals", totals.map(([title, count, kind]) =>
    element(count ? kind : "li", element("b", count.toLocaleString("en")), title)));
  const target = audit.targetRelease && `checked against kubelet ${audit.targetRelease}`;
  const skipped = audit.skipped.map((each) => `not checked: ${each}`);
  fill("subject", [audit.server, audit.selector, audit.time, target, ...skipped].filter(Boolean).join(" \u00b7 "));
}

drawHeader();
draw();
fill("detail", element("p.quiet", "Click a value to see where it came from, or a group to see its nodes."));
byId("filter").addEventListener("input", draw);
