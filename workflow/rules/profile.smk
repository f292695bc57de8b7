checkpoint select_launches:
    """Pick the launches that matter."""
    input:
        study.needs("select"),
    output:
        receipt=study.only("select"),
    resources:
        machine=1,
    shell:
        "{RUN_JOB} {output.receipt:q}"


rule profile_launch:
    """Collect ncu's counters for one launch."""
    input:
        study.needs("profile"),
    output:
        receipt=study.raw("profile"),
    resources:
        machine=WHOLE_MACHINE,
    shell:
        "{RUN_JOB} {output.receipt:q}"
