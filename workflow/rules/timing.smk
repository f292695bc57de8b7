rule time_case:
    """Time all the variants of one case, with no profiler."""
    input:
        study.needs("timing"),
    output:
        receipt=study.raw("timing"),
    resources:
        machine=WHOLE_MACHINE,
    shell:
        "{RUN_JOB} {output.receipt:q}"
