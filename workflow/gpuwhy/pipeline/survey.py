"""Look once at all that decides a run's jobs: the study file, its sources, and the user's shell."""

import os
from pathlib import Path

from gpuwhy import files
from gpuwhy.collect import work_trees
from gpuwhy.evidence import checksums, keys
from gpuwhy.stages.settings import THREAD_VARIABLES, Run
from gpuwhy.stages.sources import OVERWRITTEN, WRITTEN
from gpuwhy.study import sources
from gpuwhy.study.model import Study
from gpuwhy.toolchain import inherited

_NAMING_SOURCES = ("command", "workload", "server", "sources", "build", "gate", "revision")


def survey(study: Study, text: str, results: Path, scratch: Path | None = None) -> Run:
    """With `scratch`, nothing is written to the results."""
    written = set(files.read_json(results / WRITTEN)) if (results / WRITTEN).exists() else set()
    folders = work_trees.prepare(study, scratch or results)
    # Subjects that differ in parameters alone have the same sources, and a sweep has many.
    found: dict[str, tuple[list[str], list[str]]] = {}
    of_subjects = []
    for subject in study.subjects:
        key = keys.digest(keys.picked(subject.written, *_NAMING_SOURCES))
        if key not in found:
            build, run = work_trees.sources_of(study, subject, folders)
            left_out = {folders.name(subject, name) for name in written}
            found[key] = build, [name for name in run if name not in left_out]
        of_subjects.append(found[key])
    names = sorted({name for build, run in found.values() for name in (*build, *run)})
    held, sha256 = files.read_mapping(results / OVERWRITTEN), checksums.of(results).sha256
    return Run(
        study_path=str(study.path),
        study_text=text,
        study_data=dict(study.written),
        results=str(results),
        build_sources=[build for build, _ in of_subjects],
        run_sources=[run for _, run in of_subjects],
        checksums={name: held.get(name) or sha256(folders.source(name)) for name in names},
        variables=inherited.variables(),
        commits=dict(folders.commits),
        inner=folders.inner,
        scratch=str(scratch) if scratch else None,
        thread_settings={name: os.environ[name] for name in THREAD_VARIABLES if name in os.environ},
        rule_checksums={name: files.sha256(study.folder / name) for name in sources.of_rules(study)},
    )
