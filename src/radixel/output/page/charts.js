// SVG charts of the selected level. Each SVG includes its axes and legend, so that a downloaded
// file is complete. Coordinates are in pixels, and a legend entry is a pair [colour, text].

const BAR_LAYOUT = { left: 70, width: 420, rowHeight: 20 };

/** Return the opacity with which cluster `k` is drawn. */
const getClusterOpacity = (k) => (isDimmed(k) ? 0.25 : 1);

/** Create a vertical legend whose top left corner is at (x, y). */
function createLegend(x, y, legendEntries) {
  return legendEntries.map(([fill, text], i) => [
    createElement("rect", { x, y: y + 18 * i, width: 11, height: 11, fill }),
    createText(x + 16, y + 18 * i + 10, text, "start", 52),
  ]);
}

/** Create a line segment from (x1, y1) to (x2, y2), in the text colour by default. */
function createLine(x1, y1, x2, y2, attributes = {}) {
  return createElement("line", { x1, y1, x2, y2, stroke: "currentColor", ...attributes });
}

/**
 * Render one horizontal stacked bar per cluster.
 *
 * `fractions` is indexed by [cluster][segment], and the fractions of a cluster sum to at most 1.
 * `legendEntries` has one entry per segment.
 */
function renderStackedBars(name, title, fractions, legendEntries) {
  const { left, width, rowHeight } = BAR_LAYOUT;
  const bottom = 24 + rowHeight * fractions.length;
  const bars = fractions.map((clusterFractions, k) => [
    createText(left - 6, 38 + rowHeight * k, `cluster ${k}`, "end"),
    clusterFractions.map((fraction, j) => {
      const [fill, text] = legendEntries[j];
      const bounds = {
        x: left + width * sum(clusterFractions.slice(0, j)),
        y: 26 + rowHeight * k,
        width: width * fraction,
        height: rowHeight - 3,
      };
      const tooltip = createElement("title", {}, `${text}: ${formatFixed(100 * fraction, 1)}%`);
      return createElement("rect", { ...bounds, fill, opacity: getClusterOpacity(k) }, tooltip);
    }),
  ]);
  const xAxis = [0, 25, 50, 75, 100].map((tick) =>
    createText(left + (width * tick) / 100, bottom + 16, `${tick}%`, "middle"),
  );
  const legend = createLegend(left + width + 24, 26, legendEntries);
  const height = Math.max(bottom + 24, 30 + 18 * legendEntries.length);
  return createFigure(
    name,
    880,
    height,
    createText(0, 12, title, "start", 130),
    bars,
    xAxis,
    legend,
  );
}

/** Render the relative abundances of the top taxa in each cluster. */
function renderTaxaBars() {
  const fractions = getLevelData().taxonSums.map((taxonSums) =>
    taxonSums.map((taxonSum) => taxonSum / (sum(taxonSums) || 1)),
  );
  const legendEntries = reportData.taxonNames.map((name, j) => [
    name === "other" ? NEUTRAL_COLOR : getCategoryColor(j),
    name,
  ]);
  return renderStackedBars("taxa", "Mean relative abundance", fractions, legendEntries);
}

/** Return red for a positive `effect` and blue otherwise, with opacity rising with magnitude. */
function getEffectColor(effect) {
  const rgb = effect > 0 ? "214,72,54" : "49,110,190";
  return `rgba(${rgb},${Math.min(1, 0.1 + Math.abs(effect) / 2)})`;
}

/** Create a circle whose area increases with `prevalence`, a fraction in [0, 1]. */
function createDot(cx, cy, prevalence, attributes, ...children) {
  const radius = 1 + 7.5 * Math.sqrt(prevalence);
  return createElement("circle", { cx, cy, r: radius, ...attributes }, children);
}

/** Render the top markers by cluster, with dot size for prevalence and colour for effect size. */
function renderDotPlot() {
  const { names, effects, prevalences } = getLevelData().dotPlot;
  const clusters = getClusters();
  const columnWidth = Math.max(16, Math.min(40, 560 / clusters.length));
  const left = 330;
  const right = left + columnWidth * clusters.length;
  const bottom = 8 + 19 * names.length;
  const markerRows = names.map((name, i) => [
    createText(left - 6, 20 + 19 * i, name, "end", 50),
    clusters.map((k) => {
      const style = { fill: getEffectColor(effects[i][k]), opacity: getClusterOpacity(k) };
      const tooltip = createElement("title", {}, `${name}, cluster ${k}: effect ${effects[i][k]}`);
      return createDot(
        left + columnWidth * (k + 0.5),
        16 + 19 * i,
        prevalences[i][k],
        style,
        tooltip,
      );
    }),
  ]);
  const effectEntries = [2, 1, -1, -2].map((effect) => [getEffectColor(effect), `${effect}`]);
  const legend = [
    createText(right + 16, 16, "prevalence"),
    [0.25, 1].map((prevalence, i) => [
      createDot(right + 24, 32 + 20 * i, prevalence, { fill: NEUTRAL_COLOR }),
      createText(right + 38, 36 + 20 * i, `${100 * prevalence}%`),
    ]),
    createText(right + 16, 84, "effect (SD)"),
    createLegend(right + 18, 92, effectEntries),
  ];
  const xAxis = [
    clusters.map((k) => createText(left + columnWidth * (k + 0.5), bottom + 16, `${k}`, "middle")),
    createText((left + right) / 2, bottom + 32, "cluster", "middle"),
  ];
  return createFigure(
    "markers",
    right + 110,
    Math.max(170, bottom + 38),
    markerRows,
    legend,
    xAxis,
  );
}

/** Render the admixture proportions of the sampled rows as stacked bars, grouped by cluster. */
function renderAdmixtureBars() {
  const { admixtureBars } = reportData; // thousandths, indexed by [cluster][row][source]
  const clusters = getClusters();
  const rows = admixtureBars.flat();
  /** Map a row index to the x coordinate of the left edge of its bar. */
  const scaleX = (i) => 50 + (700 * i) / rows.length;
  // Layer k is the area under the cumulative proportion of sources 0 to k. Each layer covers the
  // earlier ones, so the layers are drawn in reverse order.
  const layers = clusters.map((k) => {
    const pathCommands = rows.map((thousandths, i) => {
      const y = 190 - 0.18 * sum(thousandths.slice(0, k + 1));
      return `H${formatFixed(scaleX(i), 1)}V${formatFixed(y, 1)}`;
    });
    return createElement("path", {
      d: `M50 190${pathCommands.join("")}H750V190Z`,
      fill: getClusterColor(k),
    });
  });
  const clusterBoundaries = admixtureBars.map((clusterRows, k) => {
    const start = sum(admixtureBars.slice(0, k).map((earlierRows) => earlierRows.length));
    const hasRoomForLabel = clusterRows.length > rows.length / 40;
    return [
      createLine(scaleX(start), 10, scaleX(start), 196),
      hasRoomForLabel && createText(scaleX(start + clusterRows.length / 2), 206, `${k}`, "middle"),
    ];
  });
  const axes = [
    [0, 50, 100].map((tick) => createText(44, 194 - 1.8 * tick, `${tick}%`, "end")),
    createText(400, 224, "rows, by cluster", "middle"),
  ];
  const legendEntries = clusters.map((k) => [getClusterColor(k), `source ${k}`]);
  const legend = createLegend(764, 10, legendEntries);
  const height = Math.max(230, 16 + 18 * clusters.length);
  return createFigure(
    "proportions",
    860,
    height,
    layers.reverse(),
    clusterBoundaries,
    axes,
    legend,
  );
}

/**
 * Render the dendrogram of the finest level, with each split at the resulting number of branches.
 *
 * A leaf has the colour of the cluster of the selected level that holds most of its rows.
 */
function renderDendrogram() {
  const { leafOrder } = reportData;
  const { leafParents } = getLevelData();
  const leafSpacing = Math.max(14, Math.min(40, 660 / leafOrder.length));
  const right = 50 + leafSpacing * leafOrder.length;
  const bottom = 250;
  /** Map an index into `leafOrder` to an x coordinate. */
  const scaleX = (i) => 50 + leafSpacing * (i + 0.5);
  /** Map a number of branches to a y coordinate, on a log scale. */
  const scaleY = (branchCount) =>
    24 + ((bottom - 30) * Math.log(branchCount / 2)) / Math.log((leafOrder.length + 1) / 2);

  // The key of a node is its sorted list of leaves, as a string. The splits are stored root first,
  // so they are visited in reverse to position the children before their parent.
  const nodePositions = new Map(leafOrder.map((leaf, i) => [`${leaf}`, [scaleX(i), bottom]]));
  const branches = summary.splits
    .map((split, i) => ({ ...split, y: scaleY(i + 2) }))
    .reverse()
    .map(({ sides, gap: hasGap, y }) => {
      const [leftChild, rightChild] = sides.map((side) => nodePositions.get(`${side}`));
      const leaves = sides.flat().sort((a, b) => a - b);
      nodePositions.set(`${leaves}`, [(leftChild[0] + rightChild[0]) / 2, y]);
      const points = `${leftChild} ${leftChild[0]},${y} ${rightChild[0]},${y} ${rightChild}`;
      return createElement("polyline", {
        points,
        fill: "none",
        stroke: hasGap ? "currentColor" : NEUTRAL_COLOR,
        "stroke-width": hasGap ? 2 : 1,
      });
    });
  const leafNodes = leafOrder.map((leaf, i) => {
    const k = leafParents[leaf];
    const isFirstInCluster = leafParents[leafOrder[i - 1]] !== k;
    return [
      createElement("circle", {
        cx: scaleX(i),
        cy: bottom,
        r: 6,
        fill: getClusterColor(k),
        opacity: getClusterOpacity(k),
        onclick: () => toggleCluster(k),
      }),
      isFirstInCluster && createText(scaleX(i), bottom + 20, `${k}`, "middle"),
    ];
  });
  const yTicks = [2, 3, 5, 10, 20, 50, 100].filter((tick) => tick <= leafOrder.length);
  const axes = [
    createText(0, 12, "number of branches"),
    yTicks.map((tick) => createText(36, scaleY(tick) + 4, `${tick}`, "end")),
    createText(right / 2, bottom + 38, "mostly in cluster", "middle"),
  ];
  const legend = [
    [{ "stroke-width": 2 }, "density valley"],
    [{ stroke: NEUTRAL_COLOR }, "no valley"],
  ].map(([style, text], i) => [
    createLine(right + 12, 26 + 18 * i, right + 34, 26 + 18 * i, style),
    createText(right + 40, 30 + 18 * i, text),
  ]);
  return createFigure("tree", right + 130, bottom + 44, branches, leafNodes, axes, legend);
}

/**
 * Render a line chart. `series` is indexed by [line][point], and `xValues` is increasing.
 *
 * A line with no entry in `legendEntries` is drawn in the text colour.
 */
function renderLineChart(name, [xLabel, yLabel], xValues, series, legendEntries) {
  const allYValues = series.flat();
  const yMin = -max(allYValues.map((y) => -y));
  const yMax = max(allYValues);
  /** Map an x value to a pixel coordinate. */
  const scaleX = (x) => 64 + ((x - xValues[0]) / (xValues.at(-1) - xValues[0] || 1)) * 660;
  /** Map a y value to a pixel coordinate. */
  const scaleY = (y) => 240 - ((y - yMin) / (yMax - yMin || 1)) * 210;
  const axes = [
    createText(0, 12, yLabel, "start", 100),
    createText(394, 278, xLabel, "middle"),
    computeTicks(yMin, yMax).map((tick) => [
      createLine(64, scaleY(tick), 724, scaleY(tick), { opacity: 0.15 }),
      createText(56, scaleY(tick) + 4, `${tick}`, "end"),
    ]),
    computeTicks(xValues[0], xValues.at(-1)).map((tick) =>
      createText(scaleX(tick), 260, `${tick}`, "middle"),
    ),
  ];
  const lines = series.map((yValues, k) => {
    const points = yValues.map((y, i) => `${scaleX(xValues[i])},${scaleY(y)}`).join(" ");
    const stroke = legendEntries[k]?.[0] ?? "currentColor";
    return createElement("polyline", { points, fill: "none", stroke, "stroke-width": 2 });
  });
  const height = Math.max(284, 36 + 18 * legendEntries.length);
  return createFigure(name, 860, height, axes, lines, createLegend(744, 30, legendEntries));
}
