rule build_binaries:
    """Compile, or run the build command, and keep the binaries. It runs alone: two builds may write the same file."""
    input:
        study.needs("build"),
    output:
        receipt=study.raw("build"),
    resources:
        machine=WHOLE_MACHINE,
    shell:
        "{RUN_JOB} {output.receipt:q}"
