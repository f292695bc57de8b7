rule diagnose_capture:
    """Name the causes in one capture, and predict what removing each saves."""
    input:
        study.needs("diagnose"),
    output:
        receipt=study.derived("diagnose"),
    resources:
        machine=1,
    shell:
        "{RUN_JOB} {output.receipt:q}"
