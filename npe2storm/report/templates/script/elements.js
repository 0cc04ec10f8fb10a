// Builds elements and text. Users' names only ever become text nodes.

const byId = (id) => document.getElementById(id);

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

/** From pairs of a value and its text. The choice stays if it is still on offer. */
function setOptions(select, pairs, chosen = select.value) {
  select.replaceChildren(...pairs.map(([value, text]) => element("option", { value }, text)));
  if (pairs.some(([value]) => String(value) === String(chosen))) select.value = chosen;
}

const numbered = (texts) => texts.map((text, index) => [index, text]);
const short = (value, digits = 6) => String(Number(value.toPrecision(digits)));
const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
const capital = (text) => text[0].toUpperCase() + text.slice(1);
const titled = ({ name, unit }) => (unit ? `${name} (${unit})` : name);

// Bounds arrive rounded outwards, so they are printed with all the digits that they have.
const decimal = new Intl.NumberFormat("en", { useGrouping: false, maximumSignificantDigits: 15 }).format;
const boundsText = (ends, cell) => `[${ends.map((end) => decimal(end(cell))).join(", ")}]`;
