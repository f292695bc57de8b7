rule judge_claims:
    """Compare the variants, and give each claim its verdict."""
    input:
        settings=study.settings("claims"),
        timings=study.every("timing", "block-00001.json"),
        repetitions=study.every("stats", "repetitions.json"),
        attributions=study.every("attribute", "attribution.json"),
        stalls=study.every("stalls", "stalls.json"),
        selection=study.every("select", "selection.json"),
        diagnoses=study.every("diagnose", "diagnosis.json"),
        listings=study.every("sass", "sass.json"),
        explanations=study.every("explain", "explanation.json"),
    output:
        claims=report(update(RESULTS / "claims.json"), category="Verdicts"),
        receipt=JOBS / "claims/study/done.json",
    log:
        JOBS / "claims/study/log.txt",
    resources:
        machine=1,
    params:
        gpuwhy=GPUWHY,
    shell:
        "{params.gpuwhy} stage claims {input.settings:q} "
        "--reads {input.timings:q} {input.repetitions:q} {input.attributions:q} {input.stalls:q} "
        "{input.selection:q} {input.diagnoses:q} {input.listings:q} {input.explanations:q} "
        "--writes {output:q} --log {log:q}"
