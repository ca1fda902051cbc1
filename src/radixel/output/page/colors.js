// Colour palettes, chosen to maximise distances in the perceptually uniform OKLab space.

/** Convert sRGB channels in [0, 255] to approximate OKLab coordinates [lightness, a, b]. */
function convertToOklab(rgb) {
  const [r, g, b] = rgb.map((channel) => (channel / 255) ** 2.2);
  const [l, m, s] = [
    0.412 * r + 0.536 * g + 0.051 * b,
    0.212 * r + 0.681 * g + 0.107 * b,
    0.088 * r + 0.282 * g + 0.63 * b,
  ].map(Math.cbrt);
  return [
    0.21 * l + 0.794 * m - 0.004 * s,
    1.978 * l - 2.429 * m + 0.451 * s,
    0.026 * l + 0.783 * m - 0.809 * s,
  ];
}

/** Create a colour record, which holds a CSS string and OKLab coordinates. */
const createColor = (rgb) => ({ css: `rgb(${rgb})`, lab: convertToOklab(rgb) });

/** Return the Euclidean distance in OKLab between two colour records. */
const computeColorDistance = (first, second) =>
  Math.hypot(...first.lab.map((coordinate, i) => coordinate - second.lab[i]));

/** Extend `initialColors` to `size` colours by farthest-point sampling from `candidates`. */
function buildPalette(initialColors, candidates, size) {
  const palette = [...initialColors];
  const minDistances = candidates.map((candidate) =>
    Math.min(...palette.map((color) => computeColorDistance(candidate, color))),
  );
  while (palette.length < size) {
    const farthest = candidates[minDistances.indexOf(max(minDistances))];
    palette.push(farthest);
    candidates.forEach((candidate, i) => {
      minDistances[i] = Math.min(minDistances[i], computeColorDistance(candidate, farthest));
    });
  }
  return palette;
}

// A 10 x 10 x 10 RGB grid. The lightness bounds keep colours that are visible on both light and
// dark backgrounds. The chroma bounds exclude greys and highly saturated colours.
const CANDIDATE_COLORS = range(1000)
  .map((i) => [i % 10, Math.floor(i / 10) % 10, Math.floor(i / 100)])
  .map((digits) => createColor(digits.map((digit) => 12 + 26 * digit)))
  .filter(({ lab: [lightness, a, b] }) => {
    const chroma = Math.hypot(a, b);
    return lightness > 0.42 && lightness < 0.87 && chroma > 0.05 && chroma < 0.19;
  });
const OKABE_ITO_COLORS = [
  [0, 114, 178],
  [230, 159, 0],
  [0, 158, 115],
  [204, 121, 167],
  [86, 180, 233],
  [213, 94, 0],
].map(createColor);
const CLUSTER_PALETTE = buildPalette(OKABE_ITO_COLORS, CANDIDATE_COLORS, 64);
// Category colours avoid the first 30 cluster colours, so that the two are not confused.
const CATEGORY_CANDIDATES = CANDIDATE_COLORS.filter((candidate) =>
  CLUSTER_PALETTE.slice(0, 30).every((color) => computeColorDistance(candidate, color) > 0.045),
);
const CATEGORY_PALETTE = buildPalette([createColor([140, 45, 90])], CATEGORY_CANDIDATES, 62);
const NEUTRAL_COLOR = "rgb(170,175,182)";
const COLORMAP_STOPS = [
  [240, 220, 60],
  [70, 180, 115],
  [45, 110, 142],
  [90, 30, 120],
];

/** Return the CSS colour of the category at `index`. */
const getCategoryColor = (index) => CATEGORY_PALETTE[index % CATEGORY_PALETTE.length].css;

/** Map `fraction` in [0, 1] to a CSS colour, from yellow through green to purple. */
function interpolateColormap(fraction) {
  const segment = Math.min(2, Math.floor(fraction * 3));
  const weight = fraction * 3 - segment;
  const [start, end] = COLORMAP_STOPS.slice(segment);
  return `rgb(${start.map((channel, j) => Math.round(channel + (end[j] - channel) * weight))})`;
}

/**
 * Return CSS colours indexed by [level][cluster].
 *
 * A cluster's parent is the cluster of the previous level that holds most of its rows. Clusters
 * are numbered by decreasing size, so the first child of a parent is its largest, and inherits its
 * colour. Every other child gets the next colour that the previous level does not use.
 */
function assignClusterColors(levels) {
  const palette = CLUSTER_PALETTE.map((color) => color.css);
  const colorsByLevel = [];
  for (const { parents, sizes } of levels) {
    const parentColors = colorsByLevel.at(-1) ?? [];
    const unusedColors = palette.filter((color) => !parentColors.includes(color));
    const colors = sizes.map((_, k) =>
      parents?.indexOf(parents[k]) === k
        ? parentColors[parents[k]]
        : (unusedColors.shift() ?? palette[k % palette.length]),
    );
    colorsByLevel.push(colors);
  }
  return colorsByLevel;
}
