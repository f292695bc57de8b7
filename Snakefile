# The workflow is workflow/Snakefile. Snakemake looks for profiles/ beside the file that it starts from.


include: "workflow/Snakefile"


# The default target must be in this file.
rule default:
    input:
        rules.all.input,
