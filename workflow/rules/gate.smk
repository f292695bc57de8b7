rule gate_subject:
    """Check one variant, at one case, against its reference."""
    input:
        study.needs("gate"),
    output:
        receipt=study.raw("gate"),
    resources:
        machine=WHOLE_MACHINE,
    shell:
        "{RUN_JOB} {output.receipt:q}"
