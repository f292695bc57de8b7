"""Open a page in a real browser, and list what is wrong with it."""

from contextlib import contextmanager
from pathlib import Path
from urllib.parse import unquote, urlsplit

from playwright.sync_api import sync_playwright
from support import browser

# A4 less the page's margins is 688 CSS pixels wide.
VIEWS = {"wide": ("screen", 1600), "narrow": ("screen", 800), "phone": ("screen", 360), "print": ("print", 688)}
LEAST_FONT_PX = 9
_FLAGS = ["--disable-background-networking", "--disable-component-update", "--disable-quic", "--disable-sync"]

_LAYOUT = """(least) => {
  const faults = [], root = document.documentElement, name = (node) => node.textContent.trim().slice(0, 50);
  const printing = matchMedia("print").matches;
  if (root.scrollWidth > root.clientWidth) faults.push(`the page scrolls sideways, to ${root.scrollWidth}`);
  for (const box of document.querySelectorAll("nav *, main *:not(svg *)")) {
    const mayScroll = !printing && box.parentElement.matches("figure");
    if (!mayScroll && box.clientWidth && box.scrollWidth > box.clientWidth + 1)
      faults.push(`${box.tagName} is cut off: ${name(box)}`);
  }
  for (const text of document.querySelectorAll("svg text")) {
    const scale = text.getScreenCTM().a;
    if (text.getBBox().width > text.parentNode.querySelector("rect").getBBox().width)
      faults.push(`a label leaves its box: ${name(text)}`);
    if (!printing && parseFloat(getComputedStyle(text).fontSize) * scale < least) faults.push(`tiny: ${name(text)}`);
  }
  for (const image of [...document.images].filter((each) => printing || each.checkVisibility())) {
    // A chart's labels are 10 points, and it is drawn at 96 pixels an inch.
    const font = (10 * 96 / 72) * image.clientWidth / image.naturalWidth;
    if (!image.naturalWidth) faults.push(`a chart is not drawn: ${image.alt}`);
    else if (font < least) faults.push(`a chart's text is ${font} px: ${image.alt}`);
  }
  const asked = printing ? ".live *" : ".live *, .left-out *";
  for (const each of document.querySelectorAll(`main :is(td, p, li, dd, pre, code):not(${asked})`)) {
    if (parseFloat(getComputedStyle(each).fontSize) < least) faults.push(`tiny: ${name(each)}`);
    if (name(each) && !each.checkVisibility()) faults.push(`hidden: ${name(each)}`);
  }
  return faults;
}"""


@contextmanager
def chromium():
    path = browser.find()
    assert path, "the tests need a browser; run `make browser`"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=_FLAGS)


class Page:
    def __init__(self, running, path, **settings):
        self.path, self.requests, self.errors = Path(path), [], []
        self.tab = tab = running.new_page(offline=True, **settings)
        tab.on("request", lambda request: self.requests.append(request.url))
        tab.on("console", lambda message: message.type == "info" or self.errors.append(message.text))
        tab.on("pageerror", lambda error: self.errors.append(str(error)))
        tab.goto(self.path.as_uri())

    def all(self, selector, expression):
        return self.tab.eval_on_selector_all(selector, f"all => all.map(each => {expression})")

    def chart(self, number=0):
        """One of the figures that can be explored, once it is drawn and in view."""
        figure = self.tab.locator("figure:has(> script)").nth(number)
        figure.evaluate("each => each.scrollIntoView({block: 'center'})")
        chart = figure.locator(".chart[data-drawn]")
        chart.scroll_into_view_if_needed()
        return chart

    def faults(self):
        found = [f"{view}: {fault}" for view in VIEWS for fault in self._layout(view)]
        found += [f"request: {url}" for url in self.requests if url != self.path.as_uri() and url[:5] != "data:"]
        return [*found, *(f"console: {error}" for error in self.errors), *self.broken_links()]

    def _layout(self, view):
        """On a screen each fold is opened, as a reader may. On paper they must open by themselves."""
        media, width = VIEWS[view]
        self.all("details", f"each.open = {str(media == 'screen').lower()}")
        self.tab.emulate_media(media=media)
        self.tab.set_viewport_size({"width": width, "height": 800})
        self.tab.evaluate("new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))")
        self.tab.evaluate("Promise.allSettled([...document.images].map(image => image.decode()))")
        return self.tab.evaluate(_LAYOUT, LEAST_FONT_PX)

    def broken_links(self):
        ids, broken = self.all("[id]", "each.id"), []
        for target in set(self.all("a[href]", "each.getAttribute('href')")):
            url = urlsplit(target)
            if url.path:
                found = not url.scheme and url.path[0] != "/" and (self.path.parent / unquote(url.path)).is_file()
            else:
                found = not url.netloc and ids.count(url.fragment) == 1
            broken += [f"link: {target}"] * (not found)
        return broken
