rule build_binaries:
    """Compile, or run the build command, and keep the binaries. It runs alone: two builds may write the same file."""
    input:
        settings=study.settings("build"),
    output:
        build=JOBS / "build/{job}/build.json",
        receipt=JOBS / "build/{job}/done.json",
    log:
        JOBS / "build/{job}/log.txt",
    resources:
        **study.node("build"),
        machine=WHOLE_MACHINE,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage build {input.settings:q} --writes {output:q} --log {log:q}"
