# A study's results go to results/<name>/:
#
#   report.html, report.md, claims.json, manifest.json
#   jobs/<stage>/<label>-<key>/                            the files that the rules name: each job's settings and outputs
#   live/<stage>/<label>-<key>/attempt-<n>/                raw evidence, measured here
#   recorded/<digest>/<stage>/<label>-<key>/attempt-<n>/   raw evidence, from a recording
#   derived/<stage>/<label>-<key>/attempt-<n>/             what was derived from either
#
# Snakemake deletes a job's outputs before a rerun. Those under jobs/ are links to an attempt, so no evidence is lost.
# A rule's command `gpuwhy stage NAME` runs workflow/gpuwhy/stages/NAME.py.

from gpuwhy.formats.traces import TABLE_FILES
from gpuwhy.pipeline.rules import GPUWHY, read_study
from gpuwhy.stages import STAGES

# As another workflow's module, it has a name and a config of its own.
MODULE = "" if workflow.snakefile == workflow.main_snakefile else __name__

if not MODULE:

    configfile: f"{workflow.current_basedir}/config/config.yaml"


study = read_study(config, workflow, checkpoints, MODULE)
RESULTS, JOBS = study.results, study.jobs

# A measurement takes the whole machine, and every other job a share of it, so none overlaps a measurement.
# On a cluster, it takes a whole node: see profiles/slurm.
WHOLE_MACHINE = 1000
workflow.register_resource("machine", WHOLE_MACHINE)


wildcard_constraints:
    job="[^/]+",


rule all:
    input:
        study.target(),


for stage in STAGES:

    rule:
        name:
            stage
        input:
            study.target(stage),
        params:
            jobs=JOBS / stage,


onstart:
    study.on_start()


onsuccess:
    study.on_success()


onerror:
    study.on_error()


include: "workflow/rules/build.smk"
include: "workflow/rules/gate.smk"
include: "workflow/rules/timing.smk"
include: "workflow/rules/capture.smk"
include: "workflow/rules/operators.smk"
include: "workflow/rules/sample.smk"
include: "workflow/rules/tables.smk"
include: "workflow/rules/stats.smk"
include: "workflow/rules/diagnose.smk"
include: "workflow/rules/profile.smk"
include: "workflow/rules/sass.smk"
include: "workflow/rules/explain.smk"
include: "workflow/rules/claims.smk"
include: "workflow/rules/report.smk"
include: "workflow/rules/manifest.smk"
include: "workflow/rules/conclude.smk"


study.refuse_prefix(rules.write_manifest.output)
