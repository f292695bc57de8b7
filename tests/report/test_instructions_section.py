from gpuwhy.analysis.instructions.comparison import compare
from gpuwhy.analysis.instructions.questions import answers
from gpuwhy.formats.sass import instruction
from gpuwhy.report.instructions import instructions_section
from gpuwhy.report.instructions.instructions_page import terminal
from gpuwhy.report.render import html, markdown
from gpuwhy.report.render.blocks import Listing
from markdown_it import MarkdownIt

HOSTILE = "<script>a|b ``` *c* \x1b[2J"


def test_users_text_stays_text():
    file = "<script>`|.cu"
    before, after = ([instruction(f"{name} R4, [R2.64]", 0, file, 1)] for name in ("LDG.E", "LDG.E.128"))
    blocks = [
        *instructions_section.answers({HOSTILE: answers(before), ">b": answers(after)}),
        *instructions_section.side_by_side(compare(before, after, {file: HOSTILE}, {file: "```"}), ("```", HOSTILE)),
        Listing("```\n<script>"),
    ]
    rendered = MarkdownIt().enable("table").render(markdown.render(blocks, "figures"))
    for page in (html.render("", blocks), rendered):
        assert "<script>" not in page
        assert "&lt;script&gt;a|b ``` *c*" in page
    assert (rendered.count("<pre>"), rendered.count("<td")) == (2, 4 * 3)
    assert "\x1b" not in terminal(blocks)


def test_a_huge_change_is_collapsed_and_its_largest_line_is_kept():
    def build(opcode):
        lines = [*range(1, 200), *[150] * 500]
        return [instruction(f"{opcode} R0, R0, {i}, R2", 16 * i, "k.cu", line) for i, line in enumerate(lines)]

    text = markdown.render(list(instructions_section.side_by_side(compare(build("DFMA"), build("FFMA")))), "")
    assert "501 × DFMA …" in text.partition("smaller changes")[0]
    assert "The 161 lines that changed least are left out" in text
    assert len(text.splitlines()) < 200
