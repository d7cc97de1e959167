// The only way that anything gets into the page. A string always becomes a text node, never markup.

const REORDERING = /[\u202a-\u202e\u2066-\u2069]/g;
const RASTER = /^data:image\/(png|jpeg|gif|webp);base64,[\w+/=]+$/;

/** Characters that reorder text are spelled out, so that a preview cannot read as what it is not. */
const plain = (text) =>
  text.replace(REORDERING, (mark) => `‹U+${mark.charCodeAt(0).toString(16).toUpperCase()}›`);

const nodes = (children) =>
  children
    .flat(Infinity)
    .filter(Boolean)
    .map((child) => (child instanceof Node ? child : document.createTextNode(plain(String(child)))));

/** `h("p.muted", "text", node, [more])`. Falsy children are left out. No child can set an attribute. */
export function h(selector, ...children) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag || "div");
  element.classList.add(...classes.filter(Boolean));
  return fill(element, children);
}

export function fill(element, ...children) {
  const fragment = document.createDocumentFragment();
  for (const node of nodes(children)) fragment.append(node);
  element.replaceChildren(fragment);
  return element;
}

/** Sets attributes, listeners (functions) and CSS variables (--name). Addresses go by `link` and `picture`. */
export function set(element, attributes) {
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (/^(on|href|src|style)/.test(name)) throw new Error(`${name} cannot be set.`);
    else if (name.startsWith("--")) element.style.setProperty(name, value);
    else if (value === false || value == null) element.removeAttribute(name);
    else element.setAttribute(name, value === true ? "" : value);
  }
  return element;
}

export function query(params) {
  const given = Object.entries(params).filter(([, value]) => value != null && value !== "");
  return given.length ? `?${new URLSearchParams(given)}` : "";
}

export const address = (screen, params = {}) => `#/${screen}${query(params)}`;

/** A link can only lead to a screen of this page. */
export function link(selector, screen, params, ...children) {
  return Object.assign(h(`a${selector}`, children), { href: address(screen, params) });
}

export function picture(url) {
  if (!RASTER.test(url)) return h("span.badge", "An image that is not shown");
  return Object.assign(h("img.picture"), { src: url, alt: "An image from the log" });
}

const drawn = new WeakMap();

/** Shows a list, redrawing only what changed, so that an update keeps the focus and what is unfolded. */
export function keyed(parent, items, keyOf, draw, versionOf = JSON.stringify) {
  const before = drawn.get(parent) ?? new Map();
  const now = new Map();
  for (const item of items) {
    const [key, version] = [keyOf(item), versionOf(item)];
    const old = before.get(key);
    now.set(key, old && old.version === version ? old : { version, node: succeed(old?.node, draw(item)) });
  }
  for (const [key, { node }] of before) if (!now.has(key)) node.remove();
  let next = parent.firstChild;
  for (const { node } of now.values()) {
    if (node === next) next = node.nextSibling;
    else parent.insertBefore(node, next);
  }
  drawn.set(parent, now);
}

function succeed(old, fresh) {
  if (!old) return fresh;
  const all = (node, selector) => [node, ...node.querySelectorAll(selector)];
  const folds = all(fresh, "details");
  all(old, "details").forEach((fold, index) => fold.open && folds[index]?.setAttribute("open", ""));
  const focused = all(old, "a, button, summary").indexOf(document.activeElement);
  old.replaceWith(fresh);
  all(fresh, "a, button, summary")[focused]?.focus({ preventScroll: true });
  return fresh;
}
