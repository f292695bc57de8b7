rule capture_timeline:
    """Trace warmed repetitions with nsys, and clean the export."""
    input:
        study.needs("capture"),
    output:
        receipt=study.raw("capture"),
    resources:
        machine=WHOLE_MACHINE,
    shell:
        "{RUN_JOB} {output.receipt:q}"
