"""List every source and output, with its checksum and its inputs. Then remove what no longer belongs to the results."""

from gpuwhy import bundled
from gpuwhy.claims.outcome import CLAIMS
from gpuwhy.collect import work_trees
from gpuwhy.evidence import manifest as manifests
from gpuwhy.evidence.record import Finished
from gpuwhy.evidence.secrets import in_results
from gpuwhy.files import Json
from gpuwhy.stages import STAGES, clearing, last_good, publishing, versions
from gpuwhy.stages.task import Task


def run(task: Task) -> None:
    positions = {(subject.variant, subject.case): i for i, subject in enumerate(task.study.subjects)}

    def position(job: Finished) -> int:
        return positions.get((job.record.get("variant", ""), job.record.get("case", "")), 0)

    jobs = sorted(task.earlier.jobs.values(), key=lambda job: (STAGES.index(job.stage), position(job), job.folder))
    (judged,) = (task.read(job).json(CLAIMS) for job in task.earlier.at("claims"))
    content = manifests.compose(task.results, list(map(task.read, jobs)), judged, task.run.root)
    for entry, job in zip(content["jobs"], jobs, strict=True):
        if job.stage == "gate":
            entry |= _own_sources(job, task.run.run_sources[position(job)])
    # Only this run knows its own secrets: the shell that archives it may not.
    secret = in_results.secret_sources(task.results, content, task.attempt.scrubber.secrets)
    for artifact in content["artifacts"]:
        artifact["private"] |= artifact["path"] in secret
    content |= {"analysis": versions.of_analysis(), "workflow": bundled.workflow_files()}
    publishing.publish(task, {manifests.MANIFEST: manifests.sealed(content)})

    if not last_good.has_failed_gate(judged):
        last_good.drop(task.results)
    work_trees.prune(task.run.folders)
    clearing.prune(task.results, [task.attempt.folder, *(task.results / job.folder for job in jobs)])


def _own_sources(gate: Finished, names: list[str]) -> Json:
    """A gate's key holds its variant's and its baseline's sources apart, and its record holds them as one."""
    recorded = gate.record["sources"]
    return {} if len(names) == len(recorded) else {"own_sources": [name for name in names if name in recorded]}
