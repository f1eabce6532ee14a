"""The tour, in real JupyterLab and Chromium."""

import pytest
from jupyterlab_driver import jupyterlab, nudge, run_all, scroll_to_cell
from playwright.sync_api import expect

DASHBOARD_CELL, OWN_LOADER_CELL = 3, 5
VERDICT = "8 of 48 examples never arrive: each worker drops its own last batch."


@pytest.fixture(scope="module")
def tour(browser, tmp_path_factory):
    with jupyterlab(tmp_path_factory.mktemp("lab")) as url:
        page = browser.new_page(viewport={"width": 1400, "height": 1000})
        run_all(page, url)
        yield page
        page.close()


def fate_on_hover(page, side, example):
    heatmap = page.locator(f"[data-figure='0-heatmap-{side}']").first
    label = heatmap.locator(".textpoint", has_text=example)
    expect(label).to_be_visible()
    label.hover(force=True)
    return heatmap.locator(".hovertext")


def test_moving_workers_drops_a_11_and_the_report_shows_it_offline(tour, open_offline, tmp_path):
    scroll_to_cell(tour, DASHBOARD_CELL)
    expect(fate_on_hover(tour, 0, "a-11")).to_contain_text("a-11: delivered once")

    nudge(tour, "num_workers", +1)
    expect(tour.locator(".dv-verdict p").first).to_have_text(VERDICT)
    expect(fate_on_hover(tour, 0, "a-11")).to_contain_text("a-11: dropped")
    expect(fate_on_hover(tour, 1, "a-11")).to_contain_text("a-11: delivered once")
    expect(tour.locator("[data-figure='0-timeline-0']").first.locator(".ytick")).to_have_text(["worker 0", "worker 1"])

    with tour.expect_download() as download:
        tour.get_by_role("button", name="Export report").first.click()
    download.value.save_as(tmp_path / download.value.suggested_filename)
    report = open_offline(tmp_path / "dataviz-report.html")
    expect(report.locator(".dv-verdict p").first).to_have_text(VERDICT)
    expect(report.locator(".js-plotly-plot")).to_have_count(4)
    expect(fate_on_hover(report, 0, "a-11")).to_contain_text("a-11: dropped")


def test_the_last_cell_finds_data_that_ranks_do_not_split(tour):
    scroll_to_cell(tour, OWN_LOADER_CELL)
    nudge(tour, "world_size", +1, dashboard=-1)
    expect(tour.locator(".dv-verdict p").last).to_contain_text("each of the 2 ranks reads all of the data")
    expect(tour.locator(".jp-RenderedText[data-mime-type='application/vnd.jupyter.stderr']")).to_have_count(0)
