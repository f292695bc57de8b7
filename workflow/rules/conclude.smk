rule conclude_target:
    """Say what a target found, and exit 1 if a gate failed. The wildcard is the target's stage."""
    input:
        settings=study.settings("conclude"),
        finished=study.concluded,
    output:
        receipt=JOBS / "conclude/{job}/done.json",
    log:
        JOBS / "conclude/{job}/log.txt",
    localrule: True
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage conclude {input.settings:q} --reads {input.finished:q} --writes {output:q} --log {log:q}"
