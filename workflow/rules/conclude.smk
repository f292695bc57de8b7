rule conclude_target:
    """Say what a target found, and exit 1 if a gate failed."""
    input:
        study.concluded,
    output:
        receipt=study.conclusion("{stage}"),
    resources:
        machine=1,
    shell:
        "{RUN_JOB} {output.receipt:q}"
