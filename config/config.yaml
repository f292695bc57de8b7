# Override any of these with `snakemake --config KEY=VALUE`. config/README.md explains them.
study: pagerank
results: results
evidence: auto
