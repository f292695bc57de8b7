rule time_case:
    """Time all the variants of one case, with no profiler. More blocks follow the first until the result is settled."""
    input:
        settings=study.settings("timing"),
        gates=study.of("gate", "gate.json"),
    output:
        design=JOBS / "timing/{job}/design.json",
        first_block=JOBS / "timing/{job}/block-00001.json",
        receipt=JOBS / "timing/{job}/done.json",
    log:
        JOBS / "timing/{job}/log.txt",
    resources:
        **study.node("timing"),
        machine=WHOLE_MACHINE,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage timing {input.settings:q} --reads {input.gates:q} --writes {output:q} --log {log:q}"
