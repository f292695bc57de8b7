rule diagnose_capture:
    """Name the causes in one capture, and predict what removing each saves."""
    input:
        settings=study.settings("diagnose"),
        tables=expand(JOBS / "tables/{{job}}/{name}", name=TABLE_FILES),
        other_ranks=study.other_ranks(TABLE_FILES),
        timing=study.untraced,
    output:
        diagnosis=JOBS / "diagnose/{job}/diagnosis.json",
        receipt=JOBS / "diagnose/{job}/done.json",
    log:
        JOBS / "diagnose/{job}/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage diagnose {input.settings:q} "
        "--reads {input.tables:q} {input.other_ranks:q} {input.timing:q} "
        "--writes {output:q} --log {log:q}"
