checkpoint select_launches:
    """Pick the launches that matter."""
    input:
        settings=study.settings("select"),
        diagnoses=study.every("diagnose", "diagnosis.json"),
    output:
        selection=JOBS / "select/study/selection.json",
        receipt=JOBS / "select/study/done.json",
    log:
        JOBS / "select/study/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage select {input.settings:q} --reads {input.diagnoses:q} --writes {output:q} --log {log:q}"


rule profile_launch:
    """Collect ncu's counters for one of the picked launches."""
    input:
        settings=study.settings("profile"),
        trace=study.of("capture", "trace.sqlite"),
        # The settings name the launch. A new selection that picks it again does not profile it again.
        selection=ancient(JOBS / "select/study/selection.json"),
    output:
        counters=JOBS / "profile/{job}/kernels.json",
        status=JOBS / "profile/{job}/profile.json",
        receipt=JOBS / "profile/{job}/done.json",
    log:
        JOBS / "profile/{job}/log.txt",
    resources:
        **study.node("profile"),
        machine=WHOLE_MACHINE,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage profile {input.settings:q} --reads {input.trace:q} --writes {output:q} --log {log:q}"
