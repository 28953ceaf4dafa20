// Interactive Plotly charts. A figure is only ever passed on, as text, to a frame that cannot reach the page.

import { Failure } from "./api.js";
import { embed, picture } from "./chart-embed.js";
import { attempt, openDialog } from "./dialogs.js";
import { h, iconButton } from "./dom.js";
import { save } from "./files.js";
import { addWords, say } from "./words.js";

export const PLOTLY = "application/vnd.plotly.v1+json";

addWords({
  chartAsPicture: ["Download {} as a picture", "将 {} 下载为图片"],
  chartNotDrawn: ["This chart cannot be drawn as a picture.", "无法将这张图表绘制为图片。"],
});

const source = () => ({ src: "/static/chart-frame.html" });

addEventListener("message", (event) => {
  const frame = document.activeElement;
  if (event.data === "escape" && event.source === frame?.contentWindow) frame.closest("dialog")?.close();
});

/** Builds a chart with its caption. `load` resolves to the figure's JSON, as text. */
export function interactiveChart(load, name) {
  const stem = name.replace(/^.*\/|\.plotly\.json$/gi, "");
  const enlarge = () =>
    openDialog("wide", stem, embed(h("div.interactive.large"), { source, load, name, isLarge: true }));
  const download = () => attempt(async () => save(await chartPicture(load), `${stem}.png`));
  return h(
    "figure.chart",
    {},
    embed(h("div.interactive"), { source, load, name }),
    h(
      "figcaption",
      {},
      h("span.name", {}, stem),
      iconButton("expand", say("enlarge", stem), enlarge),
      iconButton("download", say("chartAsPicture", stem), download),
    ),
  );
}

/** Resolves to a PNG of the chart, on a light background. */
export async function chartPicture(load) {
  const png = await picture(source(), await load());
  if (!png) throw new Failure({ code: "chart", message: say("chartNotDrawn") });
  return png;
}
