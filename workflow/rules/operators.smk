rule trace_operators:
    """Trace warmed repetitions with PyTorch's profiler, and clean the trace."""
    input:
        settings=study.settings("operators"),
        gate=study.of("gate", "gate.json"),
    output:
        trace=JOBS / "operators/{job}/trace.json.gz",
        status=JOBS / "operators/{job}/operators.json",
        receipt=JOBS / "operators/{job}/done.json",
    log:
        JOBS / "operators/{job}/log.txt",
    resources:
        **study.node("operators"),
        machine=WHOLE_MACHINE,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage operators {input.settings:q} --reads {input.gate:q} --writes {output:q} --log {log:q}"


rule attribute_findings:
    """Put operators, shapes and Python functions on one subject's diagnosis."""
    input:
        settings=study.settings("attribute"),
        tables=expand(JOBS / "tables/{{job}}/{name}", name=TABLE_FILES),
        timing=study.of("timing", "block-00001.json"),
        diagnosis=study.of("diagnose", "diagnosis.json"),
    output:
        attribution=JOBS / "attribute/{job}/attribution.json",
        receipt=JOBS / "attribute/{job}/done.json",
    log:
        JOBS / "attribute/{job}/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage attribute {input.settings:q} "
        "--reads {input.tables:q} {input.timing:q} {input.diagnosis:q} "
        "--writes {output:q} --log {log:q}"
