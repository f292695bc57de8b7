rule explain_launch:
    """Name what limits one profiled kernel, and predict what each fix saves."""
    input:
        settings=study.settings("explain"),
        counters=JOBS / "profile/{job}/kernels.json",
        listing=study.of("sass", "sass.json"),
        diagnosis=study.of("diagnose", "diagnosis.json"),
    output:
        explanation=JOBS / "explain/{job}/explanation.json",
        receipt=JOBS / "explain/{job}/done.json",
    log:
        JOBS / "explain/{job}/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage explain {input.settings:q} "
        "--reads {input.counters:q} {input.listing:q} {input.diagnosis:q} "
        "--writes {output:q} --log {log:q}"
