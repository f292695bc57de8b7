rule sample_instructions:
    """Sample the instructions of warmed repetitions."""
    input:
        settings=study.settings("sample"),
        gate=study.of("gate", "gate.json"),
    output:
        samples=JOBS / "sample/{job}/sample.json",
        receipt=JOBS / "sample/{job}/done.json",
    log:
        JOBS / "sample/{job}/log.txt",
    resources:
        **study.node("sample"),
        machine=WHOLE_MACHINE,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage sample {input.settings:q} --reads {input.gate:q} --writes {output:q} --log {log:q}"


rule locate_stalls:
    """Say where one subject's warps wait, and why."""
    input:
        settings=study.settings("stalls"),
        samples=JOBS / "sample/{job}/sample.json",
    output:
        stalls=JOBS / "stalls/{job}/stalls.json",
        receipt=JOBS / "stalls/{job}/done.json",
    log:
        JOBS / "stalls/{job}/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage stalls {input.settings:q} --reads {input.samples:q} --writes {output:q} --log {log:q}"
