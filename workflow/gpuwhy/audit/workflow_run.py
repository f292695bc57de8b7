"""What makes an archive's RO-Crate a Workflow Run Crate: the workflow, its parameters, and the one run of it."""

from collections.abc import Iterable, Iterator, Mapping
from pathlib import PurePosixPath

from gpuwhy.evidence.manifest import MANIFEST, PUBLISHED, SOURCE, study_file
from gpuwhy.files import Json

SNAKEFILE = "workflow/Snakefile"
WORKFLOW_CRATE = "https://w3id.org/workflowhub/workflow-ro-crate/1.0"
_PROFILES = {
    "https://w3id.org/ro/wfrun/process/0.5": "Process Run Crate",
    "https://w3id.org/ro/wfrun/workflow/0.5": "Workflow Run Crate",
    WORKFLOW_CRATE: "Workflow RO-Crate",
}
_SNAKEMAKE = "https://w3id.org/workflowhub/workflow-ro-crate#snakemake"
# Python's own table differs from one machine to the next.
_MEDIA_TYPES = {
    ".csv": "text/csv",
    ".gz": "application/gzip",
    ".html": "text/html",
    ".json": "application/json",
    ".md": "text/markdown",
    ".parquet": "application/vnd.apache.parquet",
    ".sqlite": "application/vnd.sqlite3",
    ".svg": "image/svg+xml",
    ".yaml": "application/yaml",
} | dict.fromkeys((".cu", ".cuh", ".ptx", ".py", ".sh", ".smk", ".txt"), "text/plain")


def link(entity: Json) -> Json:
    return {"@id": entity["@id"]}


def links(entities: Iterable[Json]) -> list[Json]:
    return [link(entity) for entity in entities]


def describe(manifest: Json, descriptor: Json, root: Json, files: Mapping[str, Json]) -> list[Json]:
    """Complete the given entities, and return the new ones. `files` has each file's entity, by its path."""
    evidence = {"@id": "#evidence", "@type": "PropertyValue", "name": "evidence"}
    evidence["value"] = manifest["evidence"]["origin"]
    inputs = [_parameter("evidence", "Text", evidence)]
    if (study := study_file(manifest) or "") in files:
        inputs.insert(0, _parameter("study", "File", files[study]))
    results = {path: files[path] for path in (*PUBLISHED, MANIFEST) if path in files}
    outputs = [_parameter(path, "File", entity) for path, entity in results.items()]
    for path, entity in files.items():
        entity["encodingFormat"] = _MEDIA_TYPES.get(PurePosixPath(path).suffix, "application/octet-stream")

    rules = [files[path] for path in manifest["workflow"] if path != SNAKEFILE]
    workflow = files[SNAKEFILE]
    workflow |= {
        "@type": ["File", "SoftwareSourceCode", "ComputationalWorkflow"],
        "name": "gpuwhy",
        "description": "The Snakefile that ran the study. Its rules call the gpuwhy package.",
        "version": manifest.get("gpuwhy"),
        "encodingFormat": "text/plain",
        "programmingLanguage": {"@id": _SNAKEMAKE},
        "hasPart": links(rules),
        "input": links(inputs),
        "output": links(outputs),
    }
    sources = [files[artifact["path"]] for artifact in manifest["artifacts"] if artifact["stage"] == SOURCE]
    run = {
        "@id": "#run",
        "@type": "CreateAction",
        "name": f"A run of the study {manifest['study']}",
        "description": "It spans all of the study's jobs. An earlier run, or a recording, may have done some of them.",
        "startTime": min(_times(manifest, "started"), default=None),
        "endTime": max(_times(manifest, "finished"), default=None),
        "instrument": link(workflow),
        "object": links([*sources, evidence]),
        "result": links(results.values()),
    }
    profiles = [
        {"@id": address, "@type": "CreativeWork", "name": name, "version": address.rpartition("/")[2]}
        for address, name in _PROFILES.items()
    ]
    descriptor["conformsTo"] = [descriptor["conformsTo"], {"@id": WORKFLOW_CRATE}]
    root |= {"conformsTo": links(profiles), "mainEntity": link(workflow), "mentions": [link(run), *root["mentions"]]}
    language = {"@id": _SNAKEMAKE, "@type": "ComputerLanguage", "name": "Snakemake"}
    language["url"] = "https://snakemake.readthedocs.io"
    return [*profiles, language, *inputs, *outputs, evidence, run]


def _parameter(name: str, kind: str, value: Json) -> Json:
    parameter = {"@id": f"#parameter/{name}", "@type": "FormalParameter", "name": name, "additionalType": kind}
    value["exampleOfWork"] = link(parameter)
    return parameter | {"workExample": link(value)}


def _times(manifest: Json, name: str) -> Iterator[str]:
    """They are all in UTC, so they sort as text."""
    return (job[name] for job in manifest["jobs"] if isinstance(job.get(name), str))
