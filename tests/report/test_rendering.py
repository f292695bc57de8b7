from gpuwhy.report import html, markdown
from gpuwhy.report.blocks import Code, Heading, Link, Paragraph, Strong, Table
from markdown_it import MarkdownIt

NAME = '<script>a|b *c* [d](e) `f`\n# g"'
BLOCKS = [
    Heading(1, NAME),
    Paragraph([Strong(NAME), Link(NAME, "a b/c")]),
    Table(["x", ">y"], [[NAME, Code(NAME, NAME)]]),
]


def test_users_text_stays_text_in_html():
    page = html.render(NAME, BLOCKS)
    assert "<script" not in page
    assert 'href="a%20b/c"' in page


def test_users_text_stays_text_in_markdown():
    page = MarkdownIt().enable("table").render(markdown.render(BLOCKS, "figures"))
    assert page.count("&lt;script&gt;a|b *c* [d](e) `f` # g&quot;") == 5
    assert (page.count("<td"), page.count("<a "), page.count("<h1")) == (2, 1, 1)
