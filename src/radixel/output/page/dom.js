// Utilities: arrays, text formatting, DOM construction and file downloads.

const SVG_TAGS = ["svg", "line", "polyline", "path", "text", "circle", "rect", "title"];

/** Return the array [0, 1, ..., length - 1]. */
const range = (length) => Array.from({ length }, (_, i) => i);

/** Return the sum of an array of numbers. */
const sum = (values) => values.reduce((a, b) => a + b, 0);

/** Return the maximum of an array. Unlike Math.max(...values), this has no limit on length. */
const max = (values) => values.reduce((a, b) => Math.max(a, b), -Infinity);

/** Format a count with thousands separators and at most one decimal. */
const formatCount = (count) => count.toLocaleString("en", { maximumFractionDigits: 1 });

/** Format a number with `digits` decimals and no negative zero. Null becomes a dash. */
const formatFixed = (value, digits = 2) =>
  value === null ? "–" : value.toFixed(digits).replace(/^-(?=[0.]*$)/, "");

/** Shorten `text` to `maxLength` characters by replacing the middle with an ellipsis. */
const truncateMiddle = (text, maxLength) =>
  text.length > maxLength
    ? `${text.slice(0, maxLength / 2)}…${text.slice(1 - maxLength / 2)}`
    : text;

/**
 * Create an HTML or SVG element.
 *
 * An attribute whose value is a function becomes an event handler, and a null attribute is omitted.
 * `children` may be nested arrays, in which falsy values other than 0 are skipped. Strings become
 * text nodes, so input data is never parsed as HTML.
 */
function createElement(tag, attributes, ...children) {
  const element = SVG_TAGS.includes(tag)
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element[name] = value;
    else if (value !== null) element.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child || child === 0) element.append(child);
  }
  return element;
}

/** Create a paragraph of muted explanatory text. */
const createCaption = (text) => createElement("p", { class: "muted" }, text);

/** Wrap `children` in a container that scrolls horizontally. */
const createScrollable = (...children) => createElement("div", { class: "scrollable" }, children);

/** Create a colour swatch for a legend. It is a circle unless `shape` is "square". */
const createSwatch = (color, shape = "") =>
  createElement("span", { class: `swatch ${shape}`, style: `background:${color}` });

/** Create a drop-down list. Return the select element and the label element that contains it. */
function createSelect(id, labelText, optionTexts, selectedIndex, onchange) {
  const options = optionTexts.map((text) => createElement("option", {}, text));
  const select = createElement("select", { id, onchange }, options);
  select.selectedIndex = selectedIndex;
  return [select, createElement("label", {}, `${labelText} `, select)];
}

/** Create a button that downloads the result of `createBlob`, a Blob or a promise of one. */
function createDownloadButton(fileName, labelText, createBlob) {
  /** Start the download, and release the object URL once the browser has had time to read it. */
  async function startDownload() {
    const href = URL.createObjectURL(await createBlob());
    createElement("a", { href, download: fileName }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  }
  return createElement(
    "button",
    { class: "download", "data-file": fileName, onclick: startDownload },
    labelText,
  );
}

/** Format a CSV cell. A string that a spreadsheet would evaluate gets a leading apostrophe. */
function formatCsvCell(value) {
  if (typeof value !== "string") return value ?? "";
  return `"${value.replace(/^(?=\s*[=+\-@]|[\t\r])/, "'").replaceAll('"', '""')}"`;
}

/** Create a button that downloads `rows`, an array of arrays of cells, as `fileStem`.csv. */
function createCsvButton(fileStem, rows) {
  return createDownloadButton(`${fileStem}.csv`, "Download CSV", () => {
    const text = rows.map((row) => row.map(formatCsvCell).join(",")).join("\r\n");
    // The byte order mark makes Excel read the file as UTF-8.
    return new Blob(["\ufeff", text], { type: "text/csv" });
  });
}

/** Create an SVG figure of `children`, followed by a button that downloads it as `name`.svg. */
function createFigure(name, width, height, ...children) {
  const attributes = {
    viewBox: `0 0 ${width} ${height}`,
    width,
    role: "img",
    "aria-label": name,
    fill: "currentColor",
    "font-size": 12,
    "font-family": "sans-serif",
  };
  const svg = createElement("svg", attributes, children);
  const button = createDownloadButton(
    `${name}.svg`,
    "Download SVG",
    () => new Blob([new XMLSerializer().serializeToString(svg)], { type: "image/svg+xml" }),
  );
  return [createScrollable(svg), button];
}

/** Create SVG text. Text longer than `maxLength` is truncated, and shown in full as a tooltip. */
function createText(x, y, text, anchor = "start", maxLength = 44) {
  const tooltip = text.length > maxLength && createElement("title", {}, text);
  return createElement(
    "text",
    { x, y, "text-anchor": anchor },
    truncateMiddle(text, maxLength),
    tooltip,
  );
}

/** Return about five axis ticks in [low, high], spaced by 1, 2 or 5 times a power of 10. */
function computeTicks(low, high) {
  const minStep = (high - low || 1) / 5;
  const magnitude = 10 ** Math.floor(Math.log10(minStep));
  const step = magnitude * [1, 2, 5, 10].find((factor) => factor * magnitude >= minStep);
  const firstIndex = Math.ceil(low / step - 1e-9);
  const lastIndex = Math.floor(high / step + 1e-9);
  // toPrecision removes rounding error, as in 0.30000000000000004.
  return range(lastIndex - firstIndex + 1).map((i) =>
    Number(((firstIndex + i) * step).toPrecision(12)),
  );
}
