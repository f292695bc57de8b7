rule gate_subject:
    """Check one variant, at one case, against its reference. With `steps`, trace a few of them too."""
    input:
        settings=study.settings("gate"),
        builds=study.of("build", "build.json", with_reference=True),
        earlier=study.earlier_gates,
    output:
        gate=JOBS / "gate/{job}/gate.json",
        trace=JOBS / "gate/{job}/trace.json.gz",
        receipt=JOBS / "gate/{job}/done.json",
    log:
        JOBS / "gate/{job}/log.txt",
    priority: 1  # what is derived from the gates can then run side by side
    resources:
        **study.node("gate"),
        machine=WHOLE_MACHINE,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage gate {input.settings:q} --reads {input.builds:q} {input.earlier:q} "
        "--writes {output:q} --log {log:q}"
