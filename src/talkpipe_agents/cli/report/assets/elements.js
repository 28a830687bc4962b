const byId = (id) => document.getElementById(id);
const grouped = (number) => number.toLocaleString("en-US");

// `append` makes text nodes of strings, so nothing from a journal is ever parsed as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children.filter(Boolean));
  return made;
}

const span = (className, ...children) => element("span", { className }, ...children);
const quiet = (text) => element("p", { className: "quiet" }, text);

function fill(id, children) {
  byId(id).replaceChildren();
  for (const child of children) byId(id).append(child);
}

function bar(className, share) {
  const made = span(`bar ${className}`);
  made.style.setProperty("--share", share);
  made.hidden = !share;
  return made;
}
