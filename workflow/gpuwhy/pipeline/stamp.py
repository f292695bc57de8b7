"""What a manifest says of the run itself, for `verify` and `archive`."""

from collections.abc import Mapping, Sequence
from pathlib import Path

from gpuwhy import files
from gpuwhy.audit import disclosure
from gpuwhy.evidence import keys
from gpuwhy.files import Json
from gpuwhy.pipeline.plan import Job, Plan


def analysis(code: Mapping[str, str]) -> dict[str, str]:
    """The version is a digest of the code that derives, so nobody has to remember to raise it."""
    return {"version": keys.digest(code["analysis"], code["report"]), "matplotlib": _drawing()}


def _drawing() -> str:
    """What decides a figure beside its data: the library, the measure of its letters, and the user's settings."""
    import matplotlib
    from matplotlib import ft2font

    settings = files.sha256(Path(matplotlib.matplotlib_fname()))[: keys.KEY_DIGITS]
    return f"{matplotlib.__version__}, FreeType {ft2font.__freetype_version__}, settings {settings}"


def stamped(manifest: Json, plan: Plan, listed: Sequence[Job]) -> Json:
    """`listed` are the manifest's jobs, in its order."""
    situation = plan.situation
    own = {(s.variant, s.case): names for s, names in zip(plan.study.subjects, situation.run_sources, strict=True)}

    def with_own_sources(entry: Json, job: Job) -> Json:
        """A gate's key holds its variant's and its baseline's sources apart, and its record holds them as one."""
        if job.stage != "gate" or set(names := own[job.subjects[0].variant, job.subjects[0].case]) == set(job.sources):
            return entry
        return entry | {"own_sources": [name for name in names if name in entry["sources"]]}

    jobs = [with_own_sources(entry, job) for entry, job in zip(manifest["jobs"], listed, strict=True)]
    # Only this run knows its own secrets: the shell that archives it may not.
    secret = disclosure.secret_sources(plan.results, manifest, plan.scrubber().secrets)
    artifacts = [a | {"private": a["private"] or a["path"] in secret} for a in manifest["artifacts"]]
    return manifest | {"jobs": jobs, "artifacts": artifacts, "analysis": analysis(situation.code)}
