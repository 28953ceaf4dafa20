// Keeps charts in isolated frames, from outside. It reads no figure, and trusts no reply of a frame.

// Each frame runs its own plotly.js, so only the charts near the viewport have one, and they start in turn.
const MAX_FRAMES = 6;
const PATIENCE = 60_000;
const TURN = 3000;
const PNG = "data:image/png;base64,";

const charts = new WeakMap();
/** The charts that have a frame, from the one that was seen longest ago. */
const running = new Set();
let queue = Promise.resolve();

/** Sends a request to a frame that has loaded, and resolves to its reply. */
function ask(frame, request) {
  return new Promise((resolve) => {
    const { port1, port2 } = new MessageChannel();
    const timer = setTimeout(resolve, PATIENCE, {});
    port1.onmessage = ({ data }) => {
      clearTimeout(timer);
      port1.close();
      resolve(Object(data));
    };
    // A frame without an origin can be addressed in no other way.
    frame.contentWindow?.postMessage({ language: document.documentElement.lang, ...request }, "*", [port2]);
  });
}

/** `source` is the frame's `src` or its `srcdoc`, as an object. */
function newFrame(source, title, onload) {
  const frame = document.createElement("iframe");
  // With no more than this, it has no origin, storage, popups, forms or downloads, and cannot move the page.
  frame.setAttribute("sandbox", "allow-scripts");
  return Object.assign(frame, { title, referrerPolicy: "no-referrer", onload }, source);
}

function isDark(element) {
  const scheme = getComputedStyle(element).colorScheme;
  return scheme === "dark" || (scheme.includes("dark") && system.matches);
}

class Chart {
  isNear = false;
  #frame = null;

  constructor(element, options) {
    Object.assign(this, { element, options });
  }

  approach() {
    if (running.delete(this)) running.add(this);
    else queue = queue.then(() => this.isNear && !this.#frame && this.#start());
  }

  stop() {
    running.delete(this);
    this.#frame?.remove();
    this.#frame = null;
    delete this.element.dataset.state;
  }

  repaint() {
    if (this.#frame) ask(this.#frame, { isDark: isDark(this.element) });
  }

  /** Resolves when the next chart may start. */
  #start() {
    for (const other of running)
      if (!other.element.isConnected || (running.size >= MAX_FRAMES && !other.isNear)) other.stop();
    running.add(this);
    const { element, options } = this;
    const loading = Promise.resolve()
      .then(options.load)
      .catch(() => null);
    return new Promise((resolve) => {
      setTimeout(resolve, TURN);
      const frame = newFrame(options.source(), options.name, async () => {
        const { isLarge } = options;
        const reply = await ask(frame, { figure: await loading, isDark: isDark(element), isLarge });
        resolve();
        if (frame !== this.#frame) return;
        element.dataset.state = reply.isDrawn ? "drawn" : "failed";
        if (reply.height > 0) element.style.setProperty("--chart-height", `${Math.min(reply.height, 1600)}px`);
        if (typeof reply.title === "string" && reply.title) frame.title = reply.title.slice(0, 200);
      });
      element.dataset.state = "drawing";
      element.prepend((this.#frame = frame));
    });
  }
}

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      const chart = charts.get(target);
      chart.isNear = isIntersecting;
      if (isIntersecting) chart.approach();
    }
  },
  { rootMargin: "300px", scrollMargin: "300px" },
);

const repaintAll = () => running.forEach((chart) => chart.repaint());
const system = matchMedia("(prefers-color-scheme: dark)");
system.addEventListener("change", repaintAll);
new MutationObserver(repaintAll).observe(document.documentElement, { attributeFilter: ["data-theme"] });

/** Draws a chart in `element` once that comes into view. The options: `source()`, `load()`, `name`, `isLarge`. */
export function embed(element, options) {
  charts.set(element, new Chart(element, options));
  watcher.observe(element);
  return element;
}

/** Resolves to a figure's picture as a PNG, or to null if it cannot be drawn. */
export function picture(source, figure) {
  return new Promise((resolve) => {
    const frame = newFrame(source, "", async () => {
      const { png } = await ask(frame, { figure, isPicture: true });
      frame.remove();
      resolve(String(png).startsWith(PNG) ? new Blob([decode(png.slice(PNG.length))], { type: "image/png" }) : null);
    });
    frame.inert = true;
    frame.style.cssText = "position: fixed; top: 0; width: 1px; height: 1px; opacity: 0";
    document.body.append(frame);
  });
}

/** Draws the charts of a document that holds their figures and the frame's markup. */
export function embedAll() {
  const source = () => ({ srcdoc: `<!doctype html>${document.getElementById("chart-frame").innerHTML}` });
  for (const element of document.querySelectorAll(".interactive[data-figure]")) {
    const { name, figure } = element.dataset;
    embed(element, { source, name, load: () => new TextDecoder().decode(decode(figure)) });
  }
}

function decode(base64) {
  const text = atob(base64);
  return new Uint8Array(text.length).map((_, at) => text.charCodeAt(at));
}
