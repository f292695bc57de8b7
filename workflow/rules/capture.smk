rule capture_timeline:
    """Trace warmed repetitions with nsys, and clean the export."""
    input:
        settings=study.settings("capture"),
        gate=study.of("gate", "gate.json"),
    output:
        trace=JOBS / "capture/{job}/trace.sqlite",
        status=JOBS / "capture/{job}/capture.json",
        receipt=JOBS / "capture/{job}/done.json",
    log:
        JOBS / "capture/{job}/log.txt",
    resources:
        **study.node("capture"),
        machine=WHOLE_MACHINE,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage capture {input.settings:q} --reads {input.gate:q} --writes {output:q} --log {log:q}"
