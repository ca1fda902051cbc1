"""End-to-end tests of the HTML report in headless browsers."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import samples
from crossed_factors import is_nested, make_crossed_counts
from selenium import webdriver
from selenium.webdriver.support.select import Select
from selenium.webdriver.support.wait import WebDriverWait

from radixel.describe import levels
from radixel.methods.adaptive import sample

LABELS = samples.make_labels(90)
HTML_INJECTION = "</script><script>document.title='injected'</script><img src=x>"


@pytest.fixture
def browser():
    """A headless Chromium driver that records the console log."""
    browser_path = shutil.which("chromium")
    driver_path = shutil.which("chromedriver")
    if not (browser_path and driver_path):
        assert not os.environ.get("CI"), "CI must install chromium and chromedriver"
        pytest.skip("needs chromium and chromedriver on the PATH")
    options = webdriver.ChromeOptions()
    options.binary_location = browser_path
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    disabled_features = ("background-networking", "component-update", "sync", "gpu", "quic")
    flags = ["headless", "no-first-run", "window-size=1200,1000"]
    flags += [f"disable-{feature}" for feature in disabled_features]
    if hasattr(os, "geteuid") and os.geteuid() == 0:  # Chromium's sandbox does not run as root.
        flags.append("no-sandbox")
    for flag in flags:
        options.add_argument(f"--{flag}")
    with webdriver.Chrome(options, webdriver.ChromeService(driver_path)) as driver:
        yield driver


@pytest.fixture
def find_element(run_cli, browser):
    """Open a report of three clusters, and yield a function from a CSS selector to an element.

    The ids are long, names contain HTML, and the first two rows are identical. The test fails if
    the page writes to the console.
    """
    ids = pd.Index([f"<b>{'long ' * 20}{i}" for i in range(90)], name="id")
    frame = pd.DataFrame(samples.make_counts(LABELS), ids).add_prefix(HTML_INJECTION)
    frame.iloc[1] = frame.iloc[0]
    frame.assign(site=np.array(["<i>north", "=south", "west"])[LABELS]).to_csv("counts.csv")
    run_cli("cluster", "counts.csv", "-o", "out")
    browser.set_window_size(1100, 1400)
    browser.get(Path("out/report.html").absolute().as_uri())
    yield lambda selector: browser.find_element("css selector", selector)
    assert browser.get_log("browser") == []


def capture_canvas(browser):
    """Return the pixels of the scatter plot as a data URL."""
    return browser.execute_script("return document.getElementById('scatter').toDataURL()")


def test_report_does_not_parse_data_as_html(find_element, browser):
    assert browser.title == "radixel: counts.csv"
    for expected_text in (
        "3 clusters in",
        HTML_INJECTION,
        "<i>north",
        "ARI 1.00",
        "radixel cluster counts.csv",
    ):
        assert expected_text in find_element("main").text
    assert not browser.find_elements("css selector", "img, i")


def test_scatter_controls_redraw_canvas(find_element, browser):
    snapshots = [capture_canvas(browser)]
    color_select = Select(find_element("#color-by"))
    for name in ("site", "typicality", color_select.options[-1].text):
        color_select.select_by_visible_text(name)
        snapshots.append(capture_canvas(browser))
    Select(find_element("#y-axis")).select_by_index(0)
    snapshots.append(capture_canvas(browser))
    for selector in ("[aria-label='Zoom in']", "#table-1"):
        find_element(selector).click()
        snapshots.append(capture_canvas(browser))
    assert len(set(snapshots)) == len(snapshots)


def test_scatter_selects_rows_by_keyboard_search_and_pointer(find_element, browser):
    rows = pd.read_csv("out/clusters.csv")
    canvas = find_element("#scatter")
    for selector in ("#x-axis", "#y-axis"):
        Select(find_element(selector)).select_by_visible_text("z1")
    canvas.send_keys(webdriver.Keys.ARROW_LEFT)
    assert find_element("#tooltip").text.startswith(rows.id[rows.z1.argmax()] + " ")
    canvas.send_keys(webdriver.Keys.ARROW_RIGHT)  # wraps around to the first point
    assert find_element("#tooltip").text.startswith(rows.id[rows.z1.argmin()] + " ")

    find_element("#search").send_keys("LONG 57")
    assert find_element("#tooltip").text.startswith(f"{rows.id[57]} · cluster {rows.cluster[57]}")

    # Click row 0. The points span 94% of the area inside PLOT_MARGIN (see scatter.js), and Selenium
    # measures offsets from the centre of the element.
    fraction = 0.5 + 0.94 * ((rows.z1[0] - rows.z1.min()) / np.ptp(rows.z1) - 0.5)
    width, height = canvas.size["width"], canvas.size["height"]
    x_offset = round(58 + fraction * (width - 70) - width / 2)
    y_offset = round(12 + (1 - fraction) * (height - 52) - height / 2)
    browser.execute_script("arguments[0].scrollIntoView({block: 'center'})", canvas)
    actions = webdriver.ActionChains(browser)
    actions.move_to_element_with_offset(canvas, x_offset, y_offset).click().perform()
    assert find_element(f"#legend-{rows.cluster[0]}").get_attribute("aria-pressed") == "true"


def test_level_change_updates_tables_and_colors(find_element, browser):
    def get_legend_colors():
        swatches = browser.find_elements("css selector", "#legend .swatch")
        return [swatch.value_of_css_property("background-color") for swatch in swatches]

    finest_labels = pd.read_csv("out/levels.csv").iloc[:, -1]
    level_select = Select(find_element("#level"))
    level_select.select_by_index(len(level_select.options) - 1)
    size_cells = browser.find_elements("css selector", "#clusters td[data-header=Rows]")
    assert [int(cell.text) for cell in size_cells] == np.bincount(finest_labels).tolist()
    assert len(set(get_legend_colors())) == finest_labels.nunique()
    # The text of a cross-tabulation cell has the form "25% (12)".
    crosstab_cells = browser.find_elements("css selector", "#columns td")
    assert sum(int(cell.text.partition("(")[2][:-1]) for cell in crosstab_cells) == 90


def get_texts(browser, selector):
    """Return the text of every element that matches the CSS `selector`."""
    script = "return [...document.querySelectorAll(arguments[0])].map((node) => node.textContent)"
    return browser.execute_script(script, selector)


def test_report_matches_levels_that_do_not_nest(run_cli, browser):
    frame = make_crossed_counts()
    sites = np.array(["east", "north", "west"])[np.arange(len(frame)) % 7 % 3]
    frame.assign(site=sites).to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "-o", "out")
    level_labels = pd.read_csv("out/levels.csv", index_col="id")
    assert not is_nested(level_labels)
    browser.get(Path("out/report.html").absolute().as_uri())
    level_select = Select(browser.find_element("id", "level"))
    previous_colors = previous_labels = None
    for level_index, labels in enumerate(level_labels.to_numpy().T):
        level_select.select_by_index(level_index)
        sizes = get_texts(browser, "#clusters td[data-header=Rows]")
        assert [*map(int, sizes)] == np.bincount(labels).tolist()

        # Each table has up to 8 clusters, and the text of a cell has the form "25% (12)".
        counts = [int(text.partition("(")[2][:-1]) for text in get_texts(browser, "#columns td")]
        expected = pd.crosstab(sites, labels).to_numpy()
        tables = np.split(expected, range(8, expected.shape[1], 8), axis=1)
        assert counts == np.concatenate([table.ravel() for table in tables]).tolist()

        browser.execute_script(
            "Object.assign(document.getElementById('search'), { value: '157' }).oninput()"
        )
        assert get_texts(browser, "#tooltip")[0].startswith(f"157 · cluster {labels[156]} ")

        colors = browser.execute_script(
            "return [...document.querySelectorAll('#legend .swatch')].map((s) => s.style.cssText)"
        )
        assert len(set(colors)) == len(colors)
        if previous_labels is not None:
            parents = pd.crosstab(labels, previous_labels).idxmax(axis=1)
            for k, parent in parents.drop_duplicates().items():
                assert colors[k] == previous_colors[parent]
        previous_colors, previous_labels = colors, labels
    assert "statistics of variables use" not in get_texts(browser, "main")[0]
    assert browser.get_log("browser") == []


def test_report_tabulates_selection_criteria(find_element, browser):
    criteria = pd.read_csv("out/selection.csv")
    assert get_texts(browser, "#selection .chosen td")[0] == "3 (chosen)"
    silhouettes = [*map(float, get_texts(browser, "#selection td:nth-child(3)"))]
    np.testing.assert_allclose(silhouettes, criteria.silhouette, atol=0.0051)
    assert "separate: every cluster is a union" in find_element("#level-bar").text


def test_report_states_when_a_level_uses_a_sample(run_cli, browser, monkeypatch):
    monkeypatch.setattr(levels, "_MAX_SMALL_TABLE_CELLS", 0)
    monkeypatch.setattr(sample, "_choose_sample_size", lambda *_: 200)
    monkeypatch.setattr(sample, "_MAX_WIDE_SAMPLE_CELLS", 8000)
    make_crossed_counts().to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "-k", "2", "-o", "out")
    browser.get(Path("out/report.html").absolute().as_uri())
    assert "statistics of variables use" not in get_texts(browser, "main")[0]
    level_select = Select(browser.find_element("id", "level"))
    level_select.select_by_index(len(level_select.options) - 1)
    assert "a sample of 200 rows and" in get_texts(browser, "#markers")[0]
    assert "run the command with -k" in get_texts(browser, "#taxa")[0]
    assert browser.get_log("browser") == []


def test_download_buttons_save_csv_svg_and_png(find_element, browser, tmp_path):
    browser.execute_cdp_cmd(
        "Page.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(tmp_path)}
    )
    for name in ("breakdown.csv", "tree.svg", "map.png"):
        browser.execute_script("arguments[0].click()", find_element(f"[data-file='{name}']"))
        WebDriverWait(browser, 20).until(lambda _, name=name: (tmp_path / name).exists())
    breakdown = pd.read_csv(tmp_path / "breakdown.csv", index_col=0)
    assert breakdown.index.tolist() == ["<i>north", "'=south", "west"]
    assert np.diag(breakdown).tolist() == [100] * 3
    assert ">density valley<" in (tmp_path / "tree.svg").read_text()
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    "options", ["-k 1", "-k 70", "--method positional", "--clusterer kmeans -k 2"]
)
def test_report_fits_narrow_viewport(run_cli, browser, options):
    responses = np.array(list("abcd"))[samples.make_survey_responses(LABELS)]
    pd.DataFrame(responses).add_prefix("q").to_csv("t.csv")
    run_cli("cluster", "t.csv", "-o", "out", *options.split())
    browser.set_window_size(375, 800)
    browser.get(Path("out/report.html").absolute().as_uri())
    cluster_buttons = browser.find_elements("css selector", "#columns .legend-entry")
    assert len(cluster_buttons) == pd.read_csv("out/clusters.csv").cluster.nunique()
    assert get_texts(browser, "h1")[0].startswith("One cluster in") == (options == "-k 1")
    assert browser.execute_script("return document.documentElement.scrollWidth <= innerWidth")
    assert browser.get_log("browser") == []


def test_level_legend_and_search_controls_work_in_firefox(run_cli):
    browser_path = shutil.which("firefox-esr") or shutil.which("firefox")
    driver_path = shutil.which("geckodriver")
    if not (browser_path and driver_path):
        pytest.skip("needs firefox and geckodriver on the PATH")
    pd.DataFrame(samples.make_counts(LABELS)).add_prefix("v").to_csv("t.csv", index=False)
    run_cli("cluster", "t.csv", "-o", "out")
    options = webdriver.FirefoxOptions()
    options.binary_location = browser_path
    options.add_argument("-headless")
    with webdriver.Firefox(options, webdriver.FirefoxService(driver_path)) as browser:
        browser.get(Path("out/report.html").absolute().as_uri())
        snapshots = [capture_canvas(browser)]
        Select(browser.find_element("id", "level")).select_by_index(3)
        snapshots.append(capture_canvas(browser))
        browser.find_element("id", "legend-1").click()
        snapshots.append(capture_canvas(browser))
        browser.find_element("id", "search").send_keys("57")
        assert browser.find_element("id", "tooltip").text.startswith("57 · cluster")
        assert len({*snapshots, capture_canvas(browser)}) == 4
