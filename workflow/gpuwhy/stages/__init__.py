"""One module a rule, named after its stage: files in, files out.

This module imports nothing, so that `gpuwhy --help` can list the stages.
"""

# Each stage is a target, and the rule that does its work has another name: a rule with wildcards can't be a target.
# A stage reads only what those before it wrote.
RULES = {
    "build": "build_binaries",
    "gate": "gate_subject",
    "timing": "time_case",
    "capture": "capture_timeline",
    "operators": "trace_operators",
    "sample": "sample_instructions",
    "tables": "tabulate_trace",
    "stats": "summarise_capture",
    "diagnose": "diagnose_capture",
    "attribute": "attribute_findings",
    "stalls": "locate_stalls",
    "select": "select_launches",
    "profile": "profile_launch",
    "sass": "disassemble_binaries",
    "explain": "explain_launch",
    "claims": "judge_claims",
    "report": "write_report",
    "manifest": "write_manifest",
}
STAGES = tuple(RULES)
CONCLUDE = "conclude"  # the last job of every target; it is no target itself
COLLECTING = ("build", "gate", "timing", "capture", "operators", "sample", "profile", "sass")
AFTER_SELECTION = ("profile", "explain")  # their jobs are known only once the select stage has run
WITHOUT_GPU = ("build", "sass")

# What is derived from each measurement of a stage. Those jobs have the measurement's name.
DERIVED_FROM = {
    "gate": ("tables", "stats", "diagnose"),  # only where it traces an unchanged program's steps
    "capture": ("tables", "stats", "diagnose"),
    "operators": ("tables", "attribute"),
    "sample": ("stalls",),
    "profile": ("explain",),
}
# The results folder's top-level files, by the stage that writes them, in order.
PUBLISHED = {"claims": ("claims.json",), "report": ("report.html", "report.md"), "manifest": ("manifest.json",)}
