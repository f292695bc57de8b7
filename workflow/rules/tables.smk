rule tabulate_trace:
    """Turn a trace from either profiler into the Parquet tables that all analysis reads. Each rank has a job."""
    input:
        settings=study.settings("tables"),
        trace=study.trace(capture="trace.sqlite", operators="trace.json.gz", gate="trace.json.gz"),
    output:
        tables=expand(JOBS / "tables/{{job}}/{name}", name=TABLE_FILES),
        receipt=JOBS / "tables/{job}/done.json",
    log:
        JOBS / "tables/{job}/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage tables {input.settings:q} --reads {input.trace:q} --writes {output:q} --log {log:q}"
