"""The gate stage, and the check that every later measurement repeats."""

import shutil
from dataclasses import replace
from pathlib import Path

from gpuwhy.collect import gate_comparison, jit
from gpuwhy.collect.context import Built, Context, Gated
from gpuwhy.collect.environment import environment
from gpuwhy.collect.launch import Run, gated_paths, launch, output_file, put_back
from gpuwhy.errors import GpuwhyError
from gpuwhy.harness import arrays, protocol
from gpuwhy.study.model import Gate
from gpuwhy.toolchain import process
from gpuwhy.units import shortened

REFERENCE = "reference"
_NO_RESULT = "the workload's result() returned nothing"


def gate(context: Context, built: Built, baseline: Built) -> None:
    """Write the verdict and succeed: a wrong answer is a result, not an error of the job.

    `baseline` supplies the reference where the study gives no independent one.
    """
    settings = built.subject.gate
    kept, source, fault = context.attempt.private(REFERENCE), "none", None
    if settings and settings.compare in ("checker", "harness"):
        source = settings.compare
    elif settings:
        source, fault = _make_reference(context, built, baseline, settings, kept)

    run, cached = None, dict[str, object]()
    if fault is None:
        # Only this process fills the cache. One that makes a reference, perhaps as the baseline, never sees it.
        with jit.working_copy(context, built) as cache:
            env = environment(context, built.subject) | (cache.variables if cache else {})
            run = launch(context, built, "gate", env=env)
            cached = cache.keep(context, built) if cache else {}
        if run.fault is None:
            _check_metric(context, built, run)
        fault = check(context, built, run, kept)
    context.attempt.write_json(
        "gate.json",
        {
            "status": "failed" if fault else "passed" if settings else "none",
            "detail": fault and context.attempt.scrubber.text(fault),
            "reference": source,
            "harness": run is not None and run.report is not None,
            **cached,
        },
    )


def _check_metric(context: Context, built: Built, run: Run) -> None:
    """A figure that can't be read is a fault of the study file, and not a wrong answer."""
    try:
        if built.subject.metric:
            run.figures(built.subject.metric)
    except ValueError as error:
        last = run.stdout.decode(errors="replace").strip().splitlines()[-1:]
        ending = f'\nIts last line was "{shortened(context.attempt.scrubber.text(last[0]), 100)}".' if last else ""
        raise GpuwhyError(f'{context.study.path}: in "{built.subject.label}", {error}.{ending}') from None


def _make_reference(
    context: Context, built: Built, baseline: Built, settings: Gate, kept: Path
) -> tuple[str, str | None]:
    """Keep the reference. Returns where it came from, and what went wrong."""
    if settings.expected:
        expected = context.folder(built.subject) / settings.expected
        if (written := output_file(context, built.subject)) and written.resolve() == expected.resolve():
            raise GpuwhyError(f"{context.study.path}: the gate's `expected` is its `file`; copy it to another name")
        shutil.copyfile(expected, kept)
        return "expected", None
    if built.subject.workload:
        source, run, name = "workload", launch(context, built, "reference"), protocol.REFERENCE
        if run.fault is None and not (run.folder / name).exists():
            source, run, name = "baseline", launch(context, baseline, "gate"), protocol.BEFORE
        if run.fault or not (run.folder / name).exists():
            no_setup = "`reference()` runs without `setup()`, so it must make its own data; "
            hint = no_setup * (source == "workload" and "AttributeError" in (run.fault or ""))
            return source, f"there is no reference: {hint}{run.fault or _NO_RESULT}"
        shutil.move(run.folder / name, kept)
        return source, None

    source, maker = ("command", built) if settings.reference else ("baseline", baseline)
    run = launch(context, maker, "gate", argv=context.with_kept_binaries(settings.reference, built))
    written = output_file(context, maker.subject)
    if run.fault or (written and not written.is_file()):
        return source, f"there is no reference from the {source}: {run.fault or 'it did not write the gated file'}"
    kept.write_bytes(written.read_bytes() if written else run.stdout)
    return source, None


def recheck(context: Context, gated: Gated, run: Run) -> str | None:
    """Check a measured process against the reference that the gate stage kept. The fault is cleaned."""
    reference = gated.gate.path(REFERENCE) if REFERENCE in gated.gate.names else context.scratch / REFERENCE
    fault = check(context, gated, run, reference)
    if fault is None and gated.has_harness != (run.report is not None):
        fault = f"the program wrote ${protocol.REPORT} in some runs and not in others"
    return fault and context.attempt.scrubber.text(fault)


def check(context: Context, built: Built, run: Run, reference: Path) -> str | None:
    """What is wrong with a run's output, or None. Of a server, every load's output is checked."""
    with context.taking(gated_paths(context, built.subject)):  # a checker may write to them too
        if run.fault or not run.outputs:
            return _check(context, built, run, reference)
        for output in run.outputs:
            put_back(context, built.subject, output)
            if fault := _check(context, built, replace(run, stdout=output.stdout), reference):
                return fault
    return None


def _check(context: Context, built: Built, run: Run, reference: Path) -> str | None:
    settings = built.subject.gate
    if run.fault:
        return run.fault
    if run.report and run.report.gate and not run.report.gate.passed:
        return f"the program's own check failed: {run.report.gate.detail}"
    if settings is None or settings.compare == "steps":  # only the gate's own process has time to compare numbers
        return None
    written = output_file(context, built.subject)
    if written and not written.is_file():
        return f"the program did not write {settings.file}"

    match settings.compare:
        case "harness":
            return None if run.report and run.report.gate else f'the program wrote no "gate" to ${protocol.REPORT}'
        case "checker":
            return _run_checker(context, built, run, settings)
        case "result":
            expected = arrays.load(reference)
            for name, when in ((protocol.BEFORE, "before"), (protocol.AFTER, "after")):
                if not (run.folder / name).exists():
                    return _NO_RESULT
                if fault := gate_comparison.named_arrays(arrays.load(run.folder / name), expected, settings):
                    return f"{when} the repetitions, {fault}"
            return None
    found, wanted = written.read_bytes() if written else run.stdout, reference.read_bytes()
    if (metric := built.subject.metric) and not (written or settings.pattern):
        found, wanted = (metric.removed_from(each.decode(errors="replace")).encode() for each in (found, wanted))
    return gate_comparison.outputs(
        found, wanted, settings, settings.file or "the output", context.attempt.scrubber.text
    )


def _run_checker(context: Context, built: Built, run: Run, settings: Gate) -> str | None:
    stdout = run.folder / "stdout"
    stdout.write_bytes(run.stdout)
    argv = [word.replace("{stdout}", str(stdout)) for word in context.with_kept_binaries(settings.checker, built)]
    env = environment(context, built.subject)
    finished = process.run_kept(
        argv, cwd=context.folder(built.subject), env=env, timeout_s=context.study.timeout_s, stdin=stdout
    )
    context.attempt.ran(settings.checker, finished.text)
    return finished.fault and f"the checker {finished.fault}"
