import csv
import io

import pyarrow as pa
from gpuwhy.report.render import html, markdown, tables
from gpuwhy.report.render.blocks import Code, Heading, Link, Paragraph, Strong, Table
from markdown_it import MarkdownIt

NAME = '<script>a|b *c* [d](e) `f`\n# g"'
BLOCKS = [
    Heading(1, NAME),
    Paragraph([Strong(NAME), Link(NAME, "a b/c")]),
    Table(["x", ">y"], [[NAME, Code(NAME, NAME)]]),
]


def test_users_text_stays_text_in_html():
    page = html.render(NAME, BLOCKS)
    assert "<script>" not in page
    assert 'href="a%20b/c"' in page


def test_users_text_stays_text_in_markdown():
    page = MarkdownIt().enable("table").render(markdown.render(BLOCKS, "figures"))
    assert page.count("&lt;script&gt;a|b *c* [d](e) `f` # g&quot;") == 5
    assert (page.count("<td"), page.count("<a "), page.count("<h1")) == (2, 1, 1)


def test_an_exclamation_mark_does_not_make_a_link_an_image():
    page = MarkdownIt().render(markdown.render([Paragraph(["Fast!", Link("timing", "job.json")])], "figures"))
    assert page == '<p>Fast!<a href="job.json">timing</a></p>\n'


def test_no_cell_of_a_csv_starts_as_a_formula_does():
    names = ["=1+1", "+1", "-1", "@SUM(A1)", "\t=1", "x\r=1", "a-b"]
    text = tables.to_csv(pa.table({"Name": names, "Change": [-1] * len(names)}))
    rows = list(csv.reader(io.StringIO(text, newline="")))[1:]
    assert rows == [[name, "-1"] for name in ("'=1+1", "'+1", "'-1", "'@SUM(A1)", "'\t=1", "x\r=1", "a-b")]
