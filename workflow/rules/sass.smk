rule disassemble_binaries:
    """List the SASS of a build and of its JIT kernels, with source lines, registers and spills."""
    input:
        settings=study.settings("sass"),
        build=study.of("build", "build.json"),
        captures=study.jit_captures("capture.json"),
    output:
        kernels=JOBS / "sass/{job}/sass.json",
        receipt=JOBS / "sass/{job}/done.json",
    log:
        JOBS / "sass/{job}/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage sass {input.settings:q} --reads {input.build:q} {input.captures:q} "
        "--writes {output:q} --log {log:q}"
