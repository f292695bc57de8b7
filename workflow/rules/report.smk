rule write_report:
    """Write the report, as HTML and as Markdown."""
    input:
        settings=study.settings("report"),
        claims=RESULTS / "claims.json",
        judged=JOBS / "claims/study/done.json",
    output:
        page=report(update(RESULTS / "report.html"), category="Verdicts"),
        markdown=update(RESULTS / "report.md"),
        receipt=JOBS / "report/study/done.json",
    log:
        JOBS / "report/study/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage report {input.settings:q} --reads {input.judged:q} --writes {output:q} --log {log:q}"
