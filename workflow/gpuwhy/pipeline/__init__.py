"""The jobs of a study, as Snakemake sees and runs them."""
