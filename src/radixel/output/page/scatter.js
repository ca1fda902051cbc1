// The interactive scatter plot of the rows: colouring, zoom, pan, search and selection.

const PLOT_MARGIN = { left: 58, right: 12, top: 12, bottom: 40 };
// The centre is a fraction of the extent of each axis. A zoom below 1 leaves padding at the edges.
const DEFAULT_VIEWPORT = { x: 0.5, y: 0.5, zoom: 0.94 };
const MAX_ZOOM = 500;
const MAX_TOOLTIP_ROWS = 2000;
// These three constants must match the quantisation in scatter_data.py.
const MISSING_CODE = 255;
const MAX_VALUE_CODE = 254;
const MAX_AXIS_CODE = 65535;

/**
 * Return the variables by which the points can be coloured.
 *
 * The first is the cluster, which has only a `name` because it depends on the selected level. Each
 * other variable also has `codes` (one per point), `legendEntries`, `getColor(code)`,
 * `formatValue(code)` and a marker `shape`.
 */
function buildColorVariables() {
  const { categoryCodes, continuousVariables } = reportData.scatter;
  const categorical = categoryCodes.map((codes, i) => {
    const { name, levels: categories } = summary.cross_tables[i];
    return {
      name,
      codes: decodeBase64(codes, Uint8Array),
      legendEntries: [
        ...categories.map((category, j) => [getCategoryColor(j), category]),
        [NEUTRAL_COLOR, "missing"],
      ],
      getColor: getCategoryColor,
      formatValue: (code) => categories[code],
      shape: "square",
    };
  });
  const continuous = continuousVariables.map(({ name, min: low, max: high, codes }) => {
    /** Return the CSS colour of a quantised value. */
    const getColor = (code) => interpolateColormap(code / MAX_VALUE_CODE);
    /** Format a quantised value in its original units, to two significant figures. */
    const formatValue = (code) =>
      `${Number((low + ((high - low) * code) / MAX_VALUE_CODE).toPrecision(2))}`;
    const legendCodes = [0, MAX_VALUE_CODE / 2, MAX_VALUE_CODE];
    return {
      name,
      codes: decodeBase64(codes, Uint8Array),
      legendEntries: [
        ...legendCodes.map((code) => [getColor(code), formatValue(code)]),
        [NEUTRAL_COLOR, "not available"],
      ],
      getColor,
      formatValue,
      shape: "square",
    };
  });
  return [{ name: "cluster" }, ...categorical, ...continuous];
}

/** Render the scatter plot and its controls. Call this once: it registers its own listeners. */
function renderScatterSection() {
  const { ids, axes } = reportData.scatter;
  const levelLabels = reportData.scatter.levelLabels.map((labels, i) =>
    decodeBase64(labels, summary.levels[i].n_clusters <= 256 ? Uint8Array : Uint16Array),
  );
  const axisCodes = axes.map((axis) => decodeBase64(axis.codes, Uint16Array));
  const axisNames = axes.map((axis) => axis.name);
  const colorVariables = buildColorVariables();
  const colorNames = colorVariables.map((variable) => variable.name);

  const [colorSelect, colorLabel] = createSelect("color-by", "Colour by", colorNames, 0, redrawAll);
  const [xSelect, xLabel] = createSelect("x-axis", "X axis", axisNames, 0, resetViewport);
  const [ySelect, yLabel] = createSelect(
    "y-axis",
    "Y axis",
    axisNames,
    Math.min(1, axisNames.length - 1),
    resetViewport,
  );
  const searchInput = createElement("input", { id: "search", type: "search", oninput: searchIds });
  const canvas = createElement("canvas", {
    id: "scatter",
    tabindex: 0,
    role: "img",
    "aria-label": "Map of the rows. Arrow keys step through the rows; plus and minus zoom.",
  });
  const tooltip = createElement("div", { id: "tooltip", "aria-live": "polite" });
  const legend = createElement("div", { id: "legend" });

  // The position of each point in CSS pixels, as of the last call to drawPoints.
  const pixelX = new Float32Array(ids.length);
  const pixelY = new Float32Array(ids.length);
  let viewport = { ...DEFAULT_VIEWPORT };
  let selectedPoints = [];
  let dragDistance = null; // pixels dragged since the last pointerdown event on the canvas

  /** Return [width, height] of the area inside the margins, in CSS pixels. */
  const getPlotSize = () => [
    canvas.clientWidth - PLOT_MARGIN.left - PLOT_MARGIN.right,
    canvas.clientHeight - PLOT_MARGIN.top - PLOT_MARGIN.bottom,
  ];

  /** Return the cluster of point `i` at the selected level. */
  const getPointCluster = (i) => levelLabels[state.levelIndex][i];

  /** Return the variable by which the points are coloured. */
  const getColorVariable = () => colorVariables[colorSelect.selectedIndex];

  /** Return the [colour, text] pairs of the colour variable. */
  const getLegendEntries = () =>
    getColorVariable().legendEntries ??
    getClusters().map((k) => [getClusterColor(k), `cluster ${k}`]);

  /** Return the plot size, and functions that map a fraction of an axis's extent to a pixel. */
  function createScales() {
    const [width, height] = getPlotSize();
    return {
      width,
      height,
      scaleX: (fraction) =>
        PLOT_MARGIN.left + (0.5 + (fraction - viewport.x) * viewport.zoom) * width,
      scaleY: (fraction) =>
        PLOT_MARGIN.top + (0.5 - (fraction - viewport.y) * viewport.zoom) * height,
    };
  }

  /** Draw the tick labels and the title of the x axis, or of the y axis if `isVertical`. */
  function drawAxis(context, { width, height, scaleX, scaleY }, isVertical) {
    const { min: low, extent, name } = axes[(isVertical ? ySelect : xSelect).selectedIndex];
    const center = isVertical ? viewport.y : viewport.x;
    const visibleRange = [-0.5, 0.5].map((edge) => low + extent * (center + edge / viewport.zoom));
    for (const tick of computeTicks(...visibleRange)) {
      const fraction = (tick - low) / extent;
      if (isVertical) context.fillText(tick, PLOT_MARGIN.left - 20, scaleY(fraction));
      else context.fillText(tick, scaleX(fraction), PLOT_MARGIN.top + height + 12);
    }
    context.save();
    if (isVertical) {
      context.translate(8, PLOT_MARGIN.top + height / 2);
      context.rotate(-Math.PI / 2);
    } else {
      context.translate(PLOT_MARGIN.left + width / 2, PLOT_MARGIN.top + height + 30);
    }
    context.fillText(name, 0, 0);
    context.restore();
  }

  /** Draw the points and update their pixel positions. Return up to 200 points per cluster. */
  function drawPoints(context, { width, scaleX, scaleY }) {
    const { codes, getColor, shape } = getColorVariable();
    const radius = Math.max(
      1,
      Math.min(5, (width / 9 / Math.sqrt(ids.length)) * Math.sqrt(viewport.zoom)),
    );
    const colorTable = codes
      ? range(256).map((code) => (code === MISSING_CODE ? NEUTRAL_COLOR : getColor(code)))
      : CLUSTER_COLORS[state.levelIndex];
    const clusterSamples = getClusters().map(() => []);
    for (let i = 0; i < ids.length; i++) {
      pixelX[i] = scaleX(axisCodes[xSelect.selectedIndex][i] / MAX_AXIS_CODE);
      pixelY[i] = scaleY(axisCodes[ySelect.selectedIndex][i] / MAX_AXIS_CODE);
      const k = getPointCluster(i);
      if (clusterSamples[k].length < 200) clusterSamples[k].push(i);
      context.globalAlpha = isDimmed(k) ? 0.06 : codes?.[i] === MISSING_CODE ? 0.25 : 0.8;
      context.fillStyle = colorTable[codes ? codes[i] : k];
      // A very small circle looks like a square, which is faster to draw.
      if (shape || radius < 1.6) {
        context.fillRect(pixelX[i] - radius, pixelY[i] - radius, 2 * radius, 2 * radius);
      } else {
        context.beginPath();
        context.arc(pixelX[i], pixelY[i], radius, 0, 2 * Math.PI);
        context.fill();
      }
    }
    return clusterSamples;
  }

  /** Draw the index of each cluster `k` at the median position of `clusterSamples[k]`. */
  function drawClusterLabels(context, clusterSamples) {
    Object.assign(context, {
      globalAlpha: 1,
      font: "bold 13px sans-serif",
      lineWidth: 3,
      strokeStyle: "#fff",
      fillStyle: "#1c2430",
    });
    clusterSamples.forEach((points, k) => {
      const median = [pixelX, pixelY].map(
        (pixels) => points.map((i) => pixels[i]).sort((a, b) => a - b)[points.length >> 1],
      );
      context.strokeText(k, ...median);
      context.fillText(k, ...median);
    });
  }

  /** Draw the whole plot on `context`, with axes and selection outlines in `foregroundColor`. */
  function drawPlot(context, foregroundColor) {
    const scales = createScales();
    Object.assign(context, {
      font: "12px sans-serif",
      fillStyle: foregroundColor,
      strokeStyle: foregroundColor,
      textBaseline: "middle",
      textAlign: "center",
    });
    for (const isVertical of [false, true]) drawAxis(context, scales, isVertical);
    context.save();
    context.beginPath();
    context.rect(PLOT_MARGIN.left, PLOT_MARGIN.top, scales.width, scales.height);
    context.stroke();
    context.clip();
    const clusterSamples = drawPoints(context, scales);
    drawClusterLabels(context, clusterSamples);
    Object.assign(context, { strokeStyle: foregroundColor, lineWidth: 1.5 });
    for (const i of selectedPoints.slice(0, 500)) {
      context.strokeRect(pixelX[i] - 6, pixelY[i] - 6, 12, 12);
    }
    context.restore();
  }

  /** Resize the canvas to its size in device pixels, which also clears it, and draw the plot. */
  function redrawCanvas() {
    const { clientWidth, clientHeight } = canvas;
    canvas.width = clientWidth * devicePixelRatio;
    canvas.height = clientHeight * devicePixelRatio;
    const context = canvas.getContext("2d");
    context.scale(devicePixelRatio, devicePixelRatio);
    drawPlot(context, "#7d8794"); // This grey is legible in the light and dark themes and in print.
  }

  /** Redraw the canvas and rebuild the legend. */
  function redrawAll() {
    redrawCanvas();
    const { shape } = getColorVariable();
    const legendElements = shape
      ? getLegendEntries().map(([color, text]) =>
          createElement("span", { class: "legend-entry" }, createSwatch(color, shape), text),
        )
      : getClusters().map((k) => createClusterButton(k, "legend"));
    legend.replaceChildren(...legendElements);
  }

  /** Return a promise of a PNG Blob of the plot and its legend, at twice the CSS resolution. */
  function exportPng() {
    const legendEntries = getLegendEntries();
    const entriesPerColumn = Math.floor(canvas.clientHeight / 18) - 2;
    const width = canvas.clientWidth + 240 * Math.ceil(legendEntries.length / entriesPerColumn);
    const exportCanvas = createElement("canvas", {
      width: 2 * width,
      height: 2 * canvas.clientHeight,
    });
    const context = exportCanvas.getContext("2d");
    context.fillStyle = "#fff";
    context.fillRect(0, 0, exportCanvas.width, exportCanvas.height);
    context.scale(2, 2);
    drawPlot(context, "#1c2430");
    context.textAlign = "left";
    context.fillText(truncateMiddle(getColorVariable().name, 36), canvas.clientWidth, 18);
    legendEntries.forEach(([color, text], i) => {
      const x = canvas.clientWidth + 240 * Math.floor(i / entriesPerColumn);
      const y = 38 + 18 * (i % entriesPerColumn);
      context.fillText(truncateMiddle(text, 32), x + 16, y);
      context.save();
      context.fillStyle = color;
      context.fillRect(x, y - 5, 10, 10);
      context.restore();
    });
    return new Promise((resolve) => exportCanvas.toBlob(resolve));
  }

  /** List the id, cluster, colour variable, probability and typicality of each of `points`. */
  function updateTooltip(points) {
    const scoreVariables = colorVariables.filter(({ name }) =>
      ["probability", "typicality"].includes(name),
    );
    const variables = [...new Set([getColorVariable(), ...scoreVariables])];
    const lines = points.slice(0, MAX_TOOLTIP_ROWS).map((i) => {
      const fields = variables
        .filter(({ codes }) => codes && codes[i] !== MISSING_CODE)
        .map(({ name, codes, formatValue }) => `${name}: ${formatValue(codes[i])}`);
      return [ids[i], `cluster ${getPointCluster(i)}`, ...fields].join(" · ");
    });
    const omittedCount = points.length - MAX_TOOLTIP_ROWS;
    if (omittedCount > 0) lines.push(`and ${formatCount(omittedCount)} more`);
    tooltip.textContent = lines.join("\n");
  }

  /** Return the point nearest the pointer, if within 20 pixels, and any that coincide with it. */
  function findPointsAt({ offsetX, offsetY }) {
    let nearest = -1;
    let minSquaredDistance = 20 ** 2;
    for (let i = 0; i < ids.length; i++) {
      const squaredDistance = (pixelX[i] - offsetX) ** 2 + (pixelY[i] - offsetY) ** 2;
      if (squaredDistance < minSquaredDistance) {
        nearest = i;
        minSquaredDistance = squaredDistance;
      }
    }
    if (nearest < 0) return [];
    return range(ids.length).filter(
      (i) => Math.abs(pixelX[i] - pixelX[nearest]) + Math.abs(pixelY[i] - pixelY[nearest]) < 0.02,
    );
  }

  /** Outline `points` on the plot and list them in the tooltip. */
  function selectPoints(points) {
    selectedPoints = points;
    updateTooltip(points);
    redrawCanvas();
  }

  /** Select the points whose id contains the search text, ignoring case, shortest id first. */
  function searchIds() {
    const query = searchInput.value.trim().toLowerCase();
    const matches = query
      ? range(ids.length).filter((i) => ids[i].toLowerCase().includes(query))
      : [];
    selectPoints(matches.sort((a, b) => ids[a].length - ids[b].length));
    if (query && !matches.length) tooltip.textContent = "No row on the map has a matching id.";
  }

  /** Multiply the zoom by `factor`, about the pixel (offsetX, offsetY) or else the centre. */
  function zoomBy(factor, offsetX, offsetY) {
    const [width, height] = getPlotSize();
    const newZoom = Math.max(DEFAULT_VIEWPORT.zoom, Math.min(MAX_ZOOM, viewport.zoom * factor));
    if (offsetX !== undefined) {
      const extentReduction = 1 / viewport.zoom - 1 / newZoom;
      viewport.x += ((offsetX - PLOT_MARGIN.left) / width - 0.5) * extentReduction;
      viewport.y -= ((offsetY - PLOT_MARGIN.top) / height - 0.5) * extentReduction;
    }
    viewport.zoom = newZoom;
    redrawCanvas();
  }

  /** Undo all zooming and panning. */
  function resetViewport() {
    viewport = { ...DEFAULT_VIEWPORT };
    redrawCanvas();
  }

  // Start a drag.
  canvas.onpointerdown = () => {
    dragDistance = 0;
  };
  // Pan during a drag. Otherwise list the hovered points, or the selected points if there are none.
  canvas.onpointermove = (event) => {
    if (!event.buttons || dragDistance === null) {
      const hoveredPoints = findPointsAt(event);
      updateTooltip(hoveredPoints.length ? hoveredPoints : selectedPoints);
      return;
    }
    const [width, height] = getPlotSize();
    dragDistance += Math.hypot(event.movementX, event.movementY);
    viewport.x -= event.movementX / width / viewport.zoom;
    viewport.y += event.movementY / height / viewport.zoom;
    redrawCanvas();
  };
  // Select the clicked points and their cluster, unless the click is the end of a drag.
  canvas.onclick = (event) => {
    if (dragDistance > 5) return;
    selectPoints(findPointsAt(event));
    updateState({
      selectedCluster: selectedPoints.length ? getPointCluster(selectedPoints[0]) : null,
    });
  };
  // Zoom if Ctrl is pressed or the canvas has the focus. Otherwise let the page scroll.
  canvas.onwheel = (event) => {
    if (!event.ctrlKey && document.activeElement !== canvas) return;
    event.preventDefault();
    zoomBy(event.deltaY < 0 ? 1.25 : 0.8, event.offsetX, event.offsetY);
  };
  // Plus and minus zoom. The arrow keys step through the undimmed points in order of x.
  canvas.onkeydown = (event) => {
    const zoomFactor = { "+": 1.5, "=": 1.5, "-": 1 / 1.5 }[event.key];
    if (zoomFactor) zoomBy(zoomFactor);
    const step = { ArrowRight: 1, ArrowLeft: -1 }[event.key];
    if (!step) return;
    event.preventDefault();
    const sortedPoints = range(ids.length)
      .filter((i) => !isDimmed(getPointCluster(i)))
      .sort((a, b) => pixelX[a] - pixelX[b]);
    if (!sortedPoints.length) return;
    const currentIndex = sortedPoints.indexOf(selectedPoints[0]);
    // Without a current point, ArrowRight selects the first point and ArrowLeft the last.
    const nextIndex =
      currentIndex < 0 ? Math.min(step, 0) : (currentIndex + step) % sortedPoints.length;
    selectPoints([sortedPoints.at(nextIndex)]);
  };
  stateListeners.push(redrawAll);
  addEventListener("resize", redrawCanvas);

  const zoomButtons = [
    ["+", "Zoom in", () => zoomBy(1.5)],
    ["−", "Zoom out", () => zoomBy(1 / 1.5)],
    ["Reset", "Reset the view", resetViewport],
  ].map(([text, ariaLabel, onclick]) =>
    createElement("button", { "aria-label": ariaLabel, onclick }, text),
  );
  const controls = [
    colorLabel,
    xLabel,
    yLabel,
    createElement("label", {}, "Find an id ", searchInput),
    createElement("span", {}, zoomButtons),
  ];
  const rowCount = sum(summary.levels[0].sizes);
  const captionSentences = [
    ids.length < rowCount &&
      `A sample of ${formatCount(ids.length)} of the ${formatCount(rowCount)} rows.`,
    axisNames[0] === "map 1" &&
      "On the map, nearby rows are similar, but long distances and areas are not meaningful.",
    "Click a row or a legend entry to highlight its cluster, and drag to pan.",
  ];
  return [
    createElement("div", { class: "controls" }, controls),
    canvas,
    legend,
    tooltip,
    createDownloadButton("map.png", "Download PNG", exportPng),
    createCaption(captionSentences.filter(Boolean).join(" ")),
  ];
}
