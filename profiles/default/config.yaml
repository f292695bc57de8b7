# Keys in the paths already say when settings or code have changed. Snakemake's other triggers would
# measure again after an upgrade of gpuwhy.
rerun-triggers: mtime
scheduler: greedy
cores: 1
