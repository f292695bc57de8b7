rule write_manifest:
    """List every source and output, with its checksum and its inputs."""
    input:
        settings=study.settings("manifest"),
        page=RESULTS / "report.html",
        reported=JOBS / "report/study/done.json",
    output:
        manifest=report(update(RESULTS / "manifest.json"), category="Audit"),
        receipt=JOBS / "manifest/study/done.json",
    log:
        JOBS / "manifest/study/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage manifest {input.settings:q} --reads {input.reported:q} --writes {output:q} --log {log:q}"
