// Charts over time. A series is {name, tone, values}, with a value or null for each of the times.

import { h, svg } from "./dom.js";
import { clock } from "./format.js";

const WIDTH = 600;
const HEIGHT = 160;

function roundUp(value) {
  const power = 10 ** Math.floor(Math.log10(Math.max(2, value)));
  return power * [1, 2, 4, 6, 8, 10].find((step) => step * power >= Math.max(2, value));
}

function frame({ label, times, series, format }, top, marks) {
  const width = WIDTH / times.length;
  const said = (index) =>
    series
      .filter((each) => each.values[index] != null)
      .map((each) => `${each.name}: ${format(each.values[index])}`);
  const columns = times.map((time, index) =>
    svg(
      "rect.column",
      { x: index * width, width, height: HEIGHT },
      svg("title", [clock(time), ...said(index)].join("\n")),
    ),
  );
  const grid = [0, 0.5, 1].map((share) =>
    svg("line.grid", { x2: WIDTH, y1: share * HEIGHT, y2: share * HEIGHT }),
  );
  const last = times.findLastIndex((_, index) => said(index).length);
  const attributes = {
    viewBox: `0 0 ${WIDTH} ${HEIGHT}`,
    preserveAspectRatio: "none",
    role: "img",
    "aria-label": `${label}. Latest: ${said(last).join(", ")}`,
  };
  return h(
    "figure.chart",
    h(
      "div.scale",
      [1, 0.5, 0].map((share) => h("span", format(share * top))),
    ),
    svg("svg", attributes, grid, marks, columns),
    h(
      "figcaption",
      h("span", clock(times[0])),
      h("span.legend", series.length > 1 && series.map((each) => h(`span.${each.tone}`, each.name))),
      h("span", clock(times.at(-1))),
    ),
  );
}

export function lines(chart) {
  const top = chart.top ?? roundUp(Math.max(...chart.series.flatMap((each) => each.values)));
  const marks = chart.series.map(({ values, tone }) => {
    const point = (value, index) => [
      ((index + 0.5) * WIDTH) / values.length,
      HEIGHT * (1 - Math.min(1, value / top)),
    ];
    const points = values.flatMap((value, index) => (value == null ? [] : [point(value, index)]));
    if (!points.length) return null;
    const area =
      chart.series.length === 1 &&
      svg("path.area", { d: `M${points[0][0]},${HEIGHT}L${points.join("L")}V${HEIGHT}` });
    const dots = points.length <= 30 && svg("path.dots", { d: points.map((each) => `M${each}h0`).join("") });
    return svg(`g.${tone}`, area, svg("path.line", { d: `M${points.join("L")}` }), dots);
  });
  return frame(chart, top, marks);
}

export function stackedBars(chart) {
  const sum = (series, index) => series.reduce((total, each) => total + each.values[index], 0);
  const top = roundUp(Math.max(...chart.times.map((_, index) => sum(chart.series, index))));
  const width = WIDTH / chart.times.length;
  const marks = chart.series.map(({ values, tone }, level) =>
    values.map((value, index) => {
      const y = HEIGHT * (1 - sum(chart.series.slice(0, level + 1), index) / top);
      return (
        value > 0 &&
        svg(`rect.bar.${tone}`, {
          x: (index + 0.15) * width,
          width: 0.7 * width,
          y,
          height: (HEIGHT * value) / top,
        })
      );
    }),
  );
  return frame(chart, top, marks);
}
