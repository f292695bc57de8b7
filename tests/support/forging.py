"""Edit results as a forger would. Nothing here uses gpuwhy's own code to mend them."""

import hashlib
import json
import re
from functools import partial

from gpuwhy.audit import checksums


def sha256(path):
    return hashlib.sha256(path.read_bytes()).hexdigest()


def one(folder, pattern):
    (path,) = folder.glob(pattern)
    return path


def replace(path, old, new):
    content = path.read_bytes()
    assert old.encode() in content, f"{path} lacks {old}"
    path.write_bytes(content.replace(old.encode(), new.encode()))


def edit_json(path, change):
    content = json.loads(path.read_bytes())
    change(content)
    path.write_text(json.dumps(content, indent=1) + "\n")


def mend(folder):
    """Put each changed file's checksum in every record and in the manifest, file a source under it, and seal."""
    manifest = folder / "manifest.json"
    root = json.loads(manifest.read_bytes())["evidence"]["root"]
    records = list(folder.glob("**/job.json"))
    for _ in range(len(records) + 2):  # a mended record is a changed file, so this goes one job further each time
        content = json.loads(manifest.read_bytes())
        present = [a for a in content["artifacts"] if not a["withheld"]]
        changed = [(a, new) for a in present if (new := sha256(folder / a["path"])) != a["sha256"]]
        if not changed:
            return seal(folder)
        swaps = {}
        for artifact, new in changed:
            if artifact["stage"] == "source":
                kept = (folder / artifact["path"]).parent
                swaps[f"sources/{kept.name}/"] = f"sources/{kept.rename(kept.with_name(new[:12])).name}/"
                swaps[artifact["sha256"]] = new
            for report in folder.glob("report.*") if artifact["path"].startswith(root) else ():
                quoted = rf"(?<=[`>]){artifact['sha256'][:8]}(?=[`<])"  # a report may show how a raw file's starts
                report.write_text(re.sub(quoted, new[:8], report.read_text()))
            artifact["sha256"] = new
        manifest.write_text(json.dumps(content, indent=1) + "\n")
        sums = {artifact["path"]: new for artifact, new in changed}
        for path in records:
            edit_json(path, partial(_mend_record, folder=path.parent.relative_to(folder), root=root, sums=sums))
        for path in (manifest, *records, *folder.glob("report.*")) if swaps else ():
            path.write_text(re.sub("|".join(swaps), lambda match, swaps=swaps: swaps[match[0]], path.read_text()))
    raise AssertionError("the checksums never settled")


def _mend_record(record, folder, root, sums):
    for path, old in record["inputs"].items():
        record["inputs"][path] = sums.get(re.sub("^live", root, path), old)
    for name, output in dict(record["outputs"]).items():
        output["sha256"] = sums.get(name if output.get("published") else f"{folder}/{name}", output["sha256"])


def seal(folder):
    path = folder / "manifest.json"
    blank = re.sub(r'(?<="seal": ")\w+', "0" * 64, path.read_text())
    path.write_text(blank.replace("0" * 64, hashlib.sha256(blank.encode()).hexdigest(), 1))


def faults(verified):
    return "\n".join(f"{problem.path} {problem.fault}" for problem in verified.problems)


def swap(old, new):
    return partial(replace, old=old, new=new)


def setting(*where, to):
    """`to` is the new value, or a function of the old one."""

    def change(content):
        for name in where[:-1]:
            content = content[name]
        content[where[-1]] = to(content[where[-1]]) if callable(to) else to

    return partial(edit_json, change=change)


def forge(folder, pattern, change):
    """Sees the plain change fail a checksum, and mends it."""
    change(path := one(folder, pattern))
    assert str(path.relative_to(folder)) in [problem.path for problem in checksums.verify(folder).problems]
    mend(folder)
