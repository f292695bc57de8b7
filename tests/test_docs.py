import re

import pytest
from gpuwhy import bundled

PAGES = [page for pattern in ("*.md", "config/README.md", "docs/*.md") for page in sorted(bundled.ROOT.glob(pattern))]


def anchors(page):
    headings = re.findall(r"^#+ (.*)", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(bundled.ROOT)))
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in re.findall(r"\]\((?!https:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / name if name else page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def sections(name):
    parts = re.split(r"^#+ (.*)\n", (bundled.ROOT / "docs" / name).read_text(), flags=re.MULTILINE)
    return dict(zip(parts[1::2], parts[2::2], strict=True))


def test_the_index_leads_to_every_page():
    index = bundled.ROOT / "docs/README.md"
    assert [page.name for page in index.parent.glob("*.md") if f"({page.name})" not in index.read_text()] == [
        index.name
    ]


def test_every_cause_is_explained():
    code = bundled.ROOT / "workflow/gpuwhy/analysis"
    modules = [*code.glob("timeline/causes/*.py"), *code.glob("kernel/rules/*.py")]
    causes = {each.stem for each in modules if re.search(r"^(CAUSE|FIX) = ", each.read_text(), re.MULTILINE)}
    assert {heading for heading, text in sections("causes.md").items() if "**Fix:**" in text} == causes


def errors(table_text, cause):
    """Each program's errors from its trace or its profile alone, without the decoys."""
    found = {}
    for line in table_text.splitlines():
        cells = [cell.strip() for cell in line.split("|")[1:-1]]
        if "Error" in cells:
            column = cells.index("Trace alone" if "Trace alone" in cells else "Predicted") + 1
        elif cause in cells[:2] and "decoy" not in line:
            found.setdefault((cells[0].split()[0], cells[1]), []).append(abs(float(cells[column])))
    return found.values()


def test_each_causes_accuracy_is_that_of_the_tables():
    tables = {heading.lower().replace(" ", "-"): text for heading, text in sections("accuracy.md").items()}
    stated = [
        (cause, *figures)
        for cause, text in sections("causes.md").items()
        for figures in re.findall(r"within ([\d.]+) points in \[(\d+) .*?\]\(accuracy.md#(.*?)\)", text)
    ]
    assert stated
    for cause, largest, count, table in stated:
        found = errors(tables[table], cause)
        assert (max(map(max, found)), len(found)) == (float(largest), int(count)), cause
