# A job's settings file is an input, and is written anew when anything that decides the job has changed. Snakemake's
# other triggers need .snakemake/, which a copy of the results lacks.
rerun-triggers: mtime
scheduler: greedy
cores: 1
# It shows the progress.
logger: [gpuwhy]
# A killed run must need no unlocking. gpuwhy holds a lock that dies with it, and writes each output whole or not at all.
nolock: true
ignore-incomplete: true
