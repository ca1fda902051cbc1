// The sections of the page, and the entry point. A render function returns children for
// createElement: nodes in nested arrays, in which a falsy value stands for an omitted node.

const LEVEL_KIND_DESCRIPTIONS = {
  separate: "every cluster is a union of groups that density valleys separate",
  overlapping: "there is evidence of groups, but not a valley between all clusters",
  slices: "there is no evidence that the additional clusters are distinct groups",
  untested: "these clusters were not tested for density valleys",
};
const CLUSTERS_PER_TABLE = 8; // as many as fit across a printed page

let breakdownIndex = 0; // the selected element of reportData.breakdowns

/** Render the title, the overview of the result and the warnings. */
function renderHeader() {
  const { n_clusters: clusterCount, stability, nearly_as_good: alternativeCounts } = summary;
  const exclusionSentences = Object.entries(summary.rows_left_out).map(
    ([reason, rowCount]) => ` Rows excluded, with ${reason}: ${formatCount(rowCount)}.`,
  );
  const stabilityRating =
    stability >= 0.9 ? "stable" : stability >= 0.7 ? "fairly stable" : "unstable";
  const title = clusterCount === 1 ? "One cluster" : `${clusterCount} clusters`;
  return [
    createElement("h1", {}, `${title} in ${summary.input}`),
    createElement(
      "p",
      {},
      `The table has ${formatCount(summary.n_observations)} rows of `,
      `${formatCount(summary.n_variables)} variables (${summary.kind}).`,
      exclusionSentences,
      ` ${summary.evidence.text} The result is ${stabilityRating}: the expected adjusted Rand `,
      `index (ARI) with a refit to a subsample is ${formatFixed(stability)}, where 1 means `,
      "identical clusters.",
      alternativeCounts.length > 0 && ` Nearly as good: ${alternativeCounts.join(", ")} clusters.`,
    ),
    summary.warnings.map((warning) => createElement("p", { class: "warning" }, warning)),
  ];
}

/** Create a table from its header cells and its body rows. */
function createTable(attributes, headerCells, bodyRows) {
  const head = createElement("thead", {}, createElement("tr", {}, headerCells));
  return createElement("table", attributes, head, createElement("tbody", {}, bodyRows));
}

/** Render a caption if the level's statistics of variables cover only part of the table. */
function renderSampleCaption() {
  const { sampleRowCount, sampleColumnCount } = getLevelData();
  const subsets = [
    sampleRowCount && `a sample of ${formatCount(sampleRowCount)} rows`,
    sampleColumnCount && `${formatCount(sampleColumnCount)} of the variables`,
  ].filter(Boolean);
  return (
    subsets.length > 0 &&
    createCaption(
      `At this level, the statistics of variables use ${subsets.join(" and ")}. To use the whole ` +
        `table, run the command with -k ${getClusters().length}.`,
    )
  );
}

/** Render the caption that replaces a chart for which the selected level has no data. */
const renderUnavailableCaption = () =>
  createCaption(`For this chart, run the command with -k ${getClusters().length}.`);

/** Render a table of the size, quality statistics and markers of each cluster. */
function renderClusterTable() {
  const { sizes, shares: fractions } = summary.levels[state.levelIndex];
  const { markers } = getLevelData();
  // Each column is [header, value of each cluster, formatter].
  const columns = [
    ["Rows", sizes, formatCount],
    [
      summary.effective_rows ? "Weight" : "Share",
      fractions,
      (fraction) => `${formatFixed(100 * fraction, 1)}%`,
    ],
  ];
  // The quality statistics and the typical rows exist only for the fitted level.
  if (isFittedLevel()) {
    columns.push(
      ["Probability", summary.clusters.map((cluster) => cluster.mean_probability), formatFixed],
      ["Stability", summary.clusters.map((cluster) => cluster.stability), formatFixed],
      [
        "Separation",
        summary.clusters.map((cluster) => cluster.separation),
        (separation) => formatFixed(separation, 1),
      ],
    );
  }
  const headers = ["Cluster", ...columns.map(([header]) => header), "Markers"];
  const headerCells = headers.map((header) => createElement("th", {}, header));
  const bodyRows = getClusters().map((k) => {
    const valueCells = columns.map(([header, values, formatValue]) =>
      createElement("td", { "data-header": header }, formatValue(values[k])),
    );
    const markerLines = markers[k].map(([name, description]) =>
      createElement("div", {}, createElement("b", {}, name), `: ${description}`),
    );
    const typicalRows =
      isFittedLevel() && createCaption(`Typical rows: ${summary.clusters[k].typical.join(", ")}`);
    return createElement(
      "tr",
      { class: isDimmed(k) ? "dimmed" : null },
      createElement("td", {}, createClusterButton(k, "table")),
      valueCells,
      createElement("td", {}, markerLines, typicalRows),
    );
  });
  const csvRows = getClusters().map((k) => [
    k,
    ...columns.map(([, values]) => values[k]),
    markers[k].map((marker) => marker.join(": ")).join("; "),
  ]);
  const caption =
    "Probability: the mean probability of the cluster's rows. Stability: the Jaccard index with " +
    "the best-matching cluster of a refit; below 0.6 is unstable. Separation: the distance to " +
    "the nearest cluster in standard deviations; below 3.5 there may be no density valley.";
  return [
    createTable({}, headerCells, bodyRows),
    createCsvButton("clusters", [headers, ...csvRows]),
    isFittedLevel() && createCaption(caption),
    renderSampleCaption(),
  ];
}

/**
 * Render a cross-tabulation with one row per category and one column per cluster.
 *
 * `counts` and `fractions` are indexed by [cluster][category]. The last count of each cluster is
 * the number of missing values. The table is split by cluster so that it fits a printed page.
 */
function renderCrossTables(categories, counts, fractions) {
  const hasMissing = counts.some((clusterCounts) => clusterCounts.at(-1) >= 0.5);
  /** Create the cell of cluster `k` and category `j`, shaded by its fraction. */
  function createCell(k, j) {
    const style = `background:rgba(47,158,91,${0.6 * fractions[k][j]})`;
    const percentage = formatFixed(100 * fractions[k][j], 0);
    return createElement(
      "td",
      { style },
      `${percentage}% (${formatCount(Math.round(counts[k][j]))})`,
    );
  }
  /** Create a table row from the text of its header and its other cells. */
  const createRow = (header, cells) =>
    createElement("tr", {}, createElement("th", {}, header), cells);

  return range(Math.ceil(counts.length / CLUSTERS_PER_TABLE)).map((tableIndex) => {
    const start = CLUSTERS_PER_TABLE * tableIndex;
    const clusters = getClusters().slice(start, start + CLUSTERS_PER_TABLE);
    const headerCells = [
      createElement("th", {}),
      clusters.map((k) => createElement("th", {}, createClusterButton(k, "column"))),
    ];
    const bodyRows = categories.map((category, j) => {
      const cells = clusters.map((k) => createCell(k, j));
      return createRow(category, cells);
    });
    if (hasMissing) {
      const cells = clusters.map((k) =>
        createElement("td", {}, formatCount(Math.round(counts[k].at(-1)))),
      );
      bodyRows.push(createRow("missing", cells));
    }
    return createTable({ class: "crosstab" }, headerCells, bodyRows);
  });
}

/** Render the association statistics of `crossTable`, an element of summary.cross_tables. */
function renderAssociation({ strength: cramersV, p_value: pValue, ari }) {
  const statistics = [
    `Strength ${formatFixed(cramersV)}`,
    pValue !== null && `p ${formatFixed(pValue, 3)}`,
    ari !== null && `ARI ${formatFixed(ari)}`,
  ];
  return createCaption(
    `${statistics.filter(Boolean).join(", ")}. Strength (Cramér's V) is 0 if the column and the ` +
      "cluster are independent, and 1 if either determines the other. ARI is 1 only for " +
      "identical partitions.",
  );
}

/** Render the distribution of the selected column in each cluster, as bars and as a table. */
function renderBreakdownSection() {
  const { breakdowns } = reportData;
  const { name, categories, isOrdinal } = breakdowns[breakdownIndex];
  const columnNames = breakdowns.map((breakdown) => truncateMiddle(breakdown.name, 160));
  const [select, selectLabel] = createSelect(
    "column",
    "Column",
    columnNames,
    breakdownIndex,
    () => {
      breakdownIndex = select.selectedIndex;
      updateState({});
    },
  );
  const controls = createElement("div", { class: "controls" }, selectLabel);
  const counts = getLevelData().breakdownCounts[breakdownIndex];
  if (!counts) return [controls, renderUnavailableCaption()];
  const fractions = counts.map((clusterCounts) => {
    const observedCount = sum(clusterCounts.slice(0, -1));
    return categories.map((_, j) => clusterCounts[j] / (observedCount || 1));
  });
  // Only a metadata column has a cross table, whose statistics are those of the fitted level.
  const crossTable = summary.cross_tables[breakdownIndex];
  const legendEntries = categories.map((category, j) => [
    isOrdinal ? interpolateColormap(j / Math.max(1, categories.length - 1)) : getCategoryColor(j),
    category,
  ]);
  const csvRows = [
    [name, ...getClusters().map((k) => `cluster ${k} (%)`)],
    ...categories.map((category, j) => [
      category,
      ...fractions.map((clusterFractions) => Number(formatFixed(100 * clusterFractions[j]))),
    ]),
  ];
  return [
    controls,
    createElement("p", {}, createElement("b", {}, name)),
    crossTable ? isFittedLevel() && renderAssociation(crossTable) : renderSampleCaption(),
    renderStackedBars(
      "breakdown",
      `Frequency among non-missing values: ${name}`,
      fractions,
      legendEntries,
    ),
    createScrollable(renderCrossTables(categories, counts, fractions)),
    createCsvButton("breakdown", csvRows),
  ];
}

/** Render the criteria of every level, as in selection.csv. */
function renderSelectionTable() {
  // Each column is [header, key in reportData.selection, formatter].
  const columns = [
    ["Clusters", "n_clusters", (k) => (k === summary.n_clusters ? `${k} (chosen)` : k)],
    ["Log-likelihood", "log_likelihood", formatFixed],
    ["Silhouette", "silhouette", formatFixed],
    ["Entropy", "entropy", formatFixed],
    ["Stability", "stability", formatFixed],
    ["Smallest cluster", "smallest_cluster", formatCount],
    ["Kind", "kind", String],
    ["Support", "support", formatFixed],
  ];
  const headerCells = columns.map(([header]) => createElement("th", {}, header));
  const bodyRows = reportData.selection.map((criteria, i) =>
    createElement(
      "tr",
      { class: i === FITTED_LEVEL_INDEX ? "chosen" : null, "aria-current": i === state.levelIndex },
      columns.map(([, key, formatValue]) => createElement("td", {}, formatValue(criteria[key]))),
    ),
  );
  const keys = columns.map(([, key]) => key);
  const csvRows = reportData.selection.map((criteria) => keys.map((key) => criteria[key]));
  return [
    createScrollable(createTable({ id: "selection" }, headerCells, bodyRows)),
    createCsvButton("selection", [keys, ...csvRows]),
    createCaption(
      "Log-likelihood: the leave-one-out mean per row under a multinomial mixture, relative to " +
        "one cluster. The clusters were fitted to the same rows, so a small rise is no evidence " +
        "of groups. Silhouette: the mean silhouette width, from -1 to 1. Entropy: 0 if every " +
        "assignment is certain, and 1 if all clusters are equally probable. Stability: the " +
        "expected ARI with a refit. Smallest cluster: its number of rows. Support: the mean ARI " +
        "with the candidate partitions. Higher is better, except for entropy.",
    ),
  ];
}

/** Render the evidence for each number of clusters, and the dendrogram. */
function renderTreeSection() {
  const { splits } = summary;
  const { measure: metricName, by_n_clusters: scoreByClusterCount } = summary.evidence;
  const clusterCounts = Object.keys(scoreByClusterCount).map(Number);
  const scores = Object.values(scoreByClusterCount);
  const gapCount = splits.filter((split) => split.gap).length;
  const caption =
    `The dendrogram joins the ${splits.length + 1} clusters of the finest level. ${gapCount} of ` +
    `its ${splits.length} splits have a density valley: few rows lie between the two sides. Each ` +
    "leaf has the colour of the selected level's cluster that holds most of its rows. Levels are " +
    "fitted independently, so they need not nest or be cuts of the dendrogram.";
  return [
    renderSelectionTable(),
    scores.length > 1 &&
      renderLineChart("evidence", ["number of clusters", metricName], clusterCounts, [scores], []),
    splits.length > 0 && [createCaption(caption), renderDendrogram()],
  ];
}

/** Render the mean composition of each cluster. */
function renderTaxaSection() {
  if (!getLevelData().taxonSums) return renderUnavailableCaption();
  return [renderTaxaBars(), renderSampleCaption()];
}

/** Render the mean curve of each cluster, if the data has curves, and the marker dot plot. */
function renderMarkerSection() {
  const { curves } = reportData;
  const legendEntries = getClusters().map((k) => [getClusterColor(k), `cluster ${k}`]);
  const hasMarkers = getLevelData().dotPlot.names.length > 0;
  return [
    curves &&
      isFittedLevel() &&
      renderLineChart(
        "curves",
        ["variable", curves.unit],
        curves.positions,
        curves.means,
        legendEntries.slice(0, curves.means.length),
      ),
    hasMarkers
      ? renderDotPlot()
      : createCaption("A single cluster has no markers. Choose a finer level."),
    createCaption(
      "The effect is the mean of a cluster minus the mean of the other rows. There are no " +
        "p-values, because the clusters were fitted to the same data.",
    ),
    renderSampleCaption(),
  ];
}

/** Render the admixture proportions, which exist only for the fitted level. */
function renderAdmixtureSection() {
  if (!isFittedLevel()) {
    return createCaption(`Proportions are available only for ${summary.n_clusters} clusters.`);
  }
  return [
    summary.blends.map((message) => createElement("p", {}, message)),
    renderAdmixtureBars(),
    createCaption(
      "Each bar shows the estimated proportion of a row that comes from each source. A " +
        "probability, in contrast, is the confidence in a row's cluster assignment.",
    ),
  ];
}

/** Render the command line, the version and the notes that are needed to reproduce the result. */
function renderMethodSection() {
  return [
    createElement("pre", {}, summary.command),
    createCaption(`radixel ${summary.radixel}, ${summary.method} method`),
    summary.notes.map(createCaption),
  ];
}

/** Build the page, register the state listeners and render the initial state. */
function renderPage() {
  const hasAdmixture = reportData.admixtureBars && summary.n_clusters > 1;
  const hasBreakdowns = reportData.breakdowns.length > 0;
  // Each section is [id, title, render function, whether to render it on every state change].
  const sections = [
    ["map", "Map", renderScatterSection, false],
    ["clusters", "Clusters", renderClusterTable, true],
    reportData.taxonNames && ["taxa", "Composition", renderTaxaSection, true],
    ["markers", "Markers", renderMarkerSection, true],
    hasAdmixture && ["admixture", "Blends (admixture)", renderAdmixtureSection, true],
    hasBreakdowns && ["columns", "Columns by cluster", renderBreakdownSection, true],
    ["tree", "Number of clusters", renderTreeSection, true],
    ["method", "To reproduce", renderMethodSection, false],
  ].filter(Boolean);

  const levelNames = reportData.levels.map(
    (_, i) => `${summary.levels[i].n_clusters}${i === FITTED_LEVEL_INDEX ? " (chosen)" : ""}`,
  );
  const [levelSelect, levelLabel] = createSelect(
    "level",
    "Clusters",
    levelNames,
    FITTED_LEVEL_INDEX,
    () => updateState({ levelIndex: levelSelect.selectedIndex, selectedCluster: null }),
  );
  const levelDescription = createElement("span", { class: "muted" });
  stateListeners.push(() => {
    const { kind } = summary.levels[state.levelIndex];
    levelDescription.textContent =
      getClusters().length > 1
        ? `${kind}: ${LEVEL_KIND_DESCRIPTIONS[kind]}`
        : "all rows in one cluster";
  });
  const levelBar = createElement(
    "div",
    { id: "level-bar", class: "controls" },
    levelLabel,
    levelDescription,
  );

  const sectionElements = sections.map(([id, title, renderContent, isStateDependent]) => {
    const body = createElement("div", {}, !isStateDependent && renderContent());
    if (isStateDependent) {
      stateListeners.push(() => body.replaceChildren(createElement("div", {}, renderContent())));
    }
    return createElement("section", { id }, createElement("h2", {}, title), body);
  });
  const links = sections.map(([id, title]) => createElement("a", { href: `#${id}` }, title));
  const navigationBar = createElement("nav", {}, links);
  const page = createElement("div", {}, renderHeader(), navigationBar, levelBar, sectionElements);
  document.title = `radixel: ${summary.input}`;
  document.querySelector("main").append(page);
  updateState({});
}

renderPage();
