rule trace_operators:
    """Trace warmed repetitions with the PyTorch profiler, and clean the trace."""
    input:
        study.needs("operators"),
    output:
        receipt=study.raw("operators"),
    resources:
        machine=WHOLE_MACHINE,
    shell:
        "{RUN_JOB} {output.receipt:q}"


rule attribute_findings:
    """Put operators, shapes and Python functions on one subject's diagnosis."""
    input:
        study.needs("attribute"),
    output:
        receipt=study.derived("attribute"),
    resources:
        machine=1,
    shell:
        "{RUN_JOB} {output.receipt:q}"
