// Draws one untrusted figure, inside the isolated frame. TEMPLATES and MAX_BYTES are defined before this.

const WORDS = {
  damaged: ["This chart is damaged, and cannot be drawn.", "这张图表已损坏，无法绘制。"],
  missing: ["This chart could not be loaded. Reload the page.", "无法加载这张图表，请刷新页面。"],
  large: ["This chart is too large to draw. Ask for one with less data.", "这张图表太大，无法绘制。请减少数据量。"],
  network: [
    "This chart needs a map from the network, and charts are drawn offline. Ask for another kind of chart.",
    "这张图表需要联网加载地图，而图表只能离线绘制。请改用其他类型的图表。",
  ],
  partly: ["Parts of this chart need the network, and are left out.", "这张图表有部分内容需要联网，已略去。"],
};
const FONT = 'system-ui, "Segoe UI", Roboto, "Noto Sans", "PingFang SC", "Microsoft YaHei", "Noto Sans CJK SC", sans-serif';
const COLOURS = {
  light: { paper: "#ffffff", ink: "#1a2224", line: "#e2e6e5" },
  dark: { paper: "#16191b", ink: "#e6eaea", line: "#2d3337" },
};
// Colours that were chosen for one background, and might not be seen on the other.
const OWN_COLOURS = /"(paper_bgcolor|plot_bgcolor|bgcolor|fill)":\s*[{"](?!to|none)|"(black|#000|#000000|#[123]{3})"/i;
const GEO = /^(choropleth|scattergeo)$/;
const NARROW = 520;
const PICTURE = { format: "png", width: 1000, scale: 2 };

const chart = document.getElementById("chart");
const note = document.getElementById("note");
const state = { figure: null, isDark: false, isLarge: false, language: "en", width: 0 };

class Refusal extends Error {}

function say(name) {
  note.textContent = WORDS[name][state.language.startsWith("zh") ? 1 : 0];
}

/** Tells whether a trace needs map tiles, or outlines that the figure does not bring. */
function needsMap({ type, locations, geojson }) {
  return /^(scatter|choropleth|density)map/.test(type) || (GEO.test(type) && locations && !geojson?.type);
}

/** Parses a figure, and keeps only its data, layout and frames: its `config` could name a server. */
function read(text) {
  if (typeof text !== "string") throw new Refusal("missing");
  if (text.length > MAX_BYTES) throw new Refusal("large");
  const { data, layout: { template, ...layout } = {}, frames } = JSON.parse(text);
  if (!Array.isArray(data)) throw new Refusal("damaged");
  if (data.some(needsMap)) throw new Refusal("network");
  if (data.some(({ type, geo = "geo" }) => GEO.test(type) && layout[geo]?.visible !== false)) say("partly");
  // Plotly Express draws over 1,000 points with WebGL, which some browsers lack.
  if (data.some(({ type }) => /^scatter.*gl$/.test(type)) && !document.createElement("canvas").getContext("webgl"))
    for (const trace of data) trace.type &&= trace.type.replace(/gl$/, "");
  const isStandard = (template?.layout?.colorway?.[0] ?? "#636efa") === "#636efa";
  const isThemed = isStandard && !OWN_COLOURS.test(JSON.stringify([data, layout]));
  return { data, layout, frames, template: isThemed ? null : (template ?? {}) };
}

function themed(theme) {
  const { data, layout } = structuredClone(TEMPLATES[theme]);
  const { paper, ink, line } = COLOURS[theme];
  for (const axis of [layout.xaxis, layout.yaxis]) Object.assign(axis, { gridcolor: line, zerolinecolor: line });
  for (const part of [layout.polar, layout.ternary, layout.geo]) part.bgcolor = paper;
  return { data, layout: { ...layout, paper_bgcolor: paper, plot_bgcolor: paper, font: { color: ink } } };
}

function titleOf({ title }) {
  return String((typeof title === "string" ? title : title?.text) ?? "");
}

/** Breaks a title into lines that fit, since plotly.js would cut it off. */
function wrapped(title, size, width) {
  const ruler = Object.assign(document.createElement("canvas").getContext("2d"), { font: `${size}px ${FONT}` });
  const lines = [""];
  for (const word of title.match(/<[^<>]*>|&\w+;|[\u2e80-\uffef][，。、）：；]?|[^\s<\u2e80-\uffef]+\s*|[^]/g) ?? []) {
    const isBreak = /^<br/i.test(word);
    const line = (lines.at(-1) + word).replace(/<[^<>]*>/g, "").trim();
    if (isBreak || (lines.at(-1) && ruler.measureText(line).width > width)) lines.push("");
    if (!isBreak) lines[lines.length - 1] += word;
  }
  return lines;
}

/** Returns the figure for this width and theme. What the figure sets itself overrides its template. */
function fitted(width, theme) {
  const { data, layout, frames, template } = state.figure;
  const base = template ?? themed(theme);
  const isNarrow = width < NARROW;
  const size = Number(layout.title?.font?.size) || (isNarrow ? 14 : 17);
  const lines = wrapped(titleOf(layout).slice(0, 1000), size, width * 0.9);
  const top = 34 + (lines[0] ? lines.length * size * 1.3 + 16 : 0) + (layout.title?.subtitle ? 22 : 0);
  const defaults = {
    font: { family: FONT, ...base.layout?.font },
    margin: isNarrow ? { l: 36, r: 28, b: 24 } : { l: 56, r: 40, b: 48 },
    // The title lies below the buttons, and on a phone the legend lies below the chart.
    title: { x: 0.04, y: 1, yref: "container", yanchor: "top", pad: { t: 28 + (lines.length > 1 ? size : 0) } },
    ...(isNarrow && { legend: { orientation: "h", x: 0, y: 0, yref: "container", yanchor: "bottom" } }),
    modebar: { bgcolor: "rgba(0,0,0,0)", color: "#8a9598", activecolor: "#2a9d8f" },
    // A finger must be able to scroll past the chart.
    ...(matchMedia("(pointer: coarse)").matches && !state.isLarge && { dragmode: false }),
  };
  const own = structuredClone({ ...layout, width: undefined, height: undefined, autosize: true });
  own.title = { ...(typeof own.title === "object" && own.title), text: lines.join("<br>") };
  own.title.font = { ...own.title.font, size };
  own.margin = { ...own.margin, t: Math.max(own.margin?.t ?? 0, top) };
  own.template = { ...base, layout: { ...base.layout, ...defaults } };
  own.uirevision = "kept";
  const config = {
    displaylogo: false,
    showSendToCloud: false,
    showTips: false,
    modeBarButtonsToRemove: ["toImage", "downloadJson", "sendChartToCloud", "select2d", "lasso2d"],
  };
  return { data, layout: own, frames, config };
}

async function draw() {
  const theme = state.isDark ? "dark" : "light";
  document.documentElement.style.cssText = `color-scheme: ${theme}; background: ${COLOURS[theme].paper}`;
  if (!state.figure) return;
  state.width = innerWidth;
  await Plotly.react(chart, fitted(innerWidth, theme));
}

async function answer({ figure, isPicture, ...settings }) {
  Object.assign(state, settings);
  document.documentElement.lang = state.language;
  try {
    if (figure !== undefined) state.figure = read(figure);
    const height = Math.min(Math.max(Number(state.figure?.layout.height) || 0, 0), 1600);
    if (isPicture) return { png: await Plotly.toImage(fitted(PICTURE.width, "light"), { ...PICTURE, height: height || 560 }) };
    await draw();
    return { isDrawn: true, height: height && Math.max(height, 200), title: chart.querySelector(".gtitle")?.textContent };
  } catch (error) {
    state.figure = null;
    chart.hidden = true;
    say(error instanceof Refusal ? error.message : "damaged");
    await draw();
    return {};
  }
}

addEventListener("message", async ({ source, data, ports }) => {
  if (source === parent) ports[0].postMessage(await answer(data));
});

// While the frame has the focus, the dialog around it hears no keys.
addEventListener("keydown", ({ key }) => key === "Escape" && parent.postMessage("escape", "*"));

// plotly.js fetches a world map even for a figure with its own outlines. It finds an empty one instead.
const always = (value) => new Proxy({}, { get: () => value });
PlotlyGeoAssets.topojson = always({ objects: always({ type: "GeometryCollection", geometries: [] }), arcs: [] });

addEventListener("securitypolicyviolation", () => chart.hidden || say("partly"));

// Text in a figure can hold links. No policy of a frame keeps it from following one, so they are taken out.
const links = chart.getElementsByTagName("a");
new MutationObserver(() => {
  for (const link of links) for (const name of ["href", "xlink:href", "onclick"]) link.removeAttribute(name);
}).observe(chart, { subtree: true, childList: true });

let resizing;
new ResizeObserver(() => {
  clearTimeout(resizing);
  resizing = setTimeout(() => state.figure && !state.isPicture && draw().then(() => Plotly.Plots.resize(chart)), 60);
}).observe(chart);
