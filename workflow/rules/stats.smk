rule summarise_capture:
    """Write the summary tables of one capture, and what each of its repetitions did."""
    input:
        settings=study.settings("stats"),
        tables=expand(JOBS / "tables/{{job}}/{name}", name=TABLE_FILES),
        other_ranks=study.other_ranks(TABLE_FILES),
    output:
        kernels=JOBS / "stats/{job}/cuda_gpu_kern_sum.csv",
        calls=JOBS / "stats/{job}/cuda_api_sum.csv",
        repetitions=JOBS / "stats/{job}/repetitions.json",
        receipt=JOBS / "stats/{job}/done.json",
    log:
        JOBS / "stats/{job}/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage stats {input.settings:q} --reads {input.tables:q} {input.other_ranks:q} "
        "--writes {output:q} --log {log:q}"
