"""Looking at the charts of a page in a browser."""

import json
import re


class Chart:
    """What Plotly has drawn under a title."""

    def __init__(self, page, title):
        self.page = page
        heading = page.get_by_role("heading", name=title, exact=True)
        self.figure = page.locator("figure").filter(has=heading)
        self.plot = self.figure.locator(".plot")
        self.plot.scroll_into_view_if_needed()
        self.until("plot._fullLayout")

    def until(self, condition):
        # Not `wait_for_function`, which the pages' policy would refuse as `eval`.
        self.plot.evaluate(
            f"""async (plot) => {{
                for (let tries = 0; !(plot.data && ({condition})); tries++) {{
                    if (tries > 2400) throw new Error("gave up waiting");
                    await new Promise((resolve) => setTimeout(resolve, 25));
                }}
            }}"""
        )
        return self

    @property
    def traces(self):
        return self.plot.evaluate("plot => JSON.parse(JSON.stringify(plot.data))")

    def axis(self, name):
        return self.plot.evaluate(
            f"plot => (({{type, range}}) => ({{type, range}}))(plot._fullLayout.{name}axis)"
        )

    def pixel(self, x, y):
        self.plot.scroll_into_view_if_needed()
        return self.plot.evaluate(
            """(plot, [x, y]) => {
                const {xaxis, yaxis} = plot._fullLayout, box = plot.getBoundingClientRect();
                return [box.x + xaxis._offset + xaxis.d2p(x), box.y + yaxis._offset + yaxis.d2p(y)];
            }""",
            [x, y],
        )

    def click(self, x, y):
        self.page.mouse.move(*self.pixel(x, y), steps=3)
        self.until("plot.querySelector('.hovertext') || plot.matches('.pointing')")
        self.page.mouse.down()
        self.page.mouse.up()

    def zoom(self, low, high, y):
        self.page.mouse.move(*self.pixel(low, y))
        self.page.mouse.down()
        self.page.mouse.move(*self.pixel(high, y), steps=4)
        self.page.mouse.up()
        self.page.wait_for_url(re.compile("zoom"))


def chart_data(html):
    """The data of each chart in a page's text, by title."""
    found = re.findall(r'<h3 title="(.*?)".*?"application/json">(.*?)</script>', html, re.DOTALL)
    return {title: json.loads(data) for title, data in found}
