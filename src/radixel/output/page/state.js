// The data that report.py embeds, and the view state: the selected level and cluster.

const reportData = JSON.parse(document.getElementById("report-data").textContent);
const { summary } = reportData;
const CLUSTER_COLORS = assignClusterColors(summary.levels);
const FITTED_LEVEL_INDEX = summary.levels.findIndex(
  (level) => level.n_clusters === summary.n_clusters,
);
const state = { levelIndex: FITTED_LEVEL_INDEX, selectedCluster: null };
const stateListeners = [];

/** Return whether the selected level is the level that the fit chose. */
const isFittedLevel = () => state.levelIndex === FITTED_LEVEL_INDEX;

/** Return the cluster indices of the selected level. */
const getClusters = () => range(summary.levels[state.levelIndex].n_clusters);

/** Return the CSS colour of cluster `k` at the selected level. */
const getClusterColor = (k) => CLUSTER_COLORS[state.levelIndex][k];

/** Return the element of reportData.levels for the selected level. */
const getLevelData = () => reportData.levels[state.levelIndex];

/** Return whether a cluster other than `k` is selected. */
const isDimmed = (k) => state.selectedCluster !== null && state.selectedCluster !== k;

/** Apply `changes` to the state and call the listeners. */
function updateState(changes) {
  // A listener can replace the focused element, so the focus is restored by id.
  const focusedId = document.activeElement.id;
  Object.assign(state, changes);
  for (const listener of stateListeners) listener();
  document.getElementById(focusedId)?.focus({ preventScroll: true });
}

/** Select cluster `k`, or clear the selection if `k` is already selected. */
const toggleCluster = (k) =>
  updateState({ selectedCluster: state.selectedCluster === k ? null : k });

/** Create a legend button that toggles cluster `k`. Each legend needs a distinct `idPrefix`. */
function createClusterButton(k, idPrefix) {
  const attributes = {
    id: `${idPrefix}-${k}`,
    class: "legend-entry",
    "aria-pressed": state.selectedCluster === k,
    title: `Highlight cluster ${k}`,
    onclick: () => toggleCluster(k),
  };
  return createElement("button", attributes, createSwatch(getClusterColor(k)), `${k}`);
}

/** Decode the base64 string `text` into a typed array of class `ArrayType`. */
function decodeBase64(text, ArrayType) {
  const bytes = Uint8Array.from(atob(text), (character) => character.charCodeAt(0));
  return new ArrayType(bytes.buffer);
}
