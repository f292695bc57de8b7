# How the Snakemake workflow catalogue shows this workflow.
usage:
  mandatory-flags:
    desc: >-
      No flag is needed. First install gpuwhy into Snakemake's own environment, with `pip install .` in a clone.
      Choose a study in config/config.yaml, or with `--config study=FILE`.
    flags: ""
  # A study measures your program in your own environment, so no rule brings a conda environment or a container.
  software-stack-deployment:
    conda: false
    apptainer: false
    apptainer+conda: false
  report: true
