"""One HTML file that opens offline."""

from dataviz.export.page import asset, build_page, describe_sides, render
from dataviz.export.subject import Subject


def plotly_script() -> str:
    from plotly.offline import get_plotlyjs  # slow to import, and only a page that is shown needs it

    return str(get_plotlyjs())


def html_report(subject: Subject) -> str:
    return render(
        "report.html.j2",
        page=build_page(subject),
        sides=describe_sides(subject),
        style=asset("page.css"),
        plotly=plotly_script(),
        script=asset("page.js"),
    )
