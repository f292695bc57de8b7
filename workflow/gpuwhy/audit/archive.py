"""Pack a study's results into one .tar.xz file."""

import hashlib
import io
import lzma
import tarfile
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import IO

from gpuwhy import files
from gpuwhy.audit import crate, disclosure
from gpuwhy.audit.checksums import Verified, verify
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import keys, tarball
from gpuwhy.evidence import manifest as manifests
from gpuwhy.files import Json

_NO_WORKFLOW = (
    "An earlier gpuwhy wrote these results, and did not keep its workflow in them. So the archive is a plain RO-Crate. "
    "For a Workflow Run RO-Crate, run the study once more, and archive it again."
)


def check_paths(folder: Path, output: Path) -> None:
    if not folder.is_dir():
        raise GpuwhyError(f"{folder}: not a folder; give the results folder of one study, such as results/NAME")
    if not output.name.endswith(".tar.xz") or output.is_dir():
        raise GpuwhyError(f"{output}: an archive is a file whose name ends in .tar.xz")


def archive(folder: Path, output: Path, *, with_private: bool = False) -> Verified:
    """Check the folder's checksums and edges, and pack it only if they hold. What is returned is of the archive.

    Files are packed as they are. The manifest alone differs: it marks what was left out, and names the original.
    """
    check_paths(folder, output)
    verified = verify(folder)
    if verified.problems or verified.manifest is None:
        return verified
    screened = disclosure.Screened() if with_private else disclosure.screen(folder, verified.manifest)
    artifacts = [
        a | {"withheld": a["withheld"] or (a["private"] and not with_private) or a["path"] in screened.withheld}
        for a in verified.manifest["artifacts"]
    ]
    original = verified.archived_from or verified.manifest_sha256
    version = crate.format_for(verified.manifest)
    manifest = verified.manifest | {"artifacts": artifacts, "archived_from": original, "archive_format": version}
    text = manifests.sealed(manifest).encode()
    sha256 = hashlib.sha256(text).hexdigest()
    # The manifest goes first, so that it can be read without unpacking the rest.
    written = {manifests.MANIFEST: text, **crate.additions(manifest, sha256)}
    top = keys.slug(verified.manifest["study"])

    with files.replacing(output) as partial:
        with lzma.open(partial, "wb") as stream, tarfile.open(fileobj=stream, mode="w") as tar:
            for path, size, content in _contents(folder, written, artifacts):
                # It has no owner and no date, so the same results give the same bytes.
                member = tarfile.TarInfo(f"{top}/{path}")
                member.size = size
                tar.addfile(member, content)
            unpacked_bytes = stream.tell()
        try:
            tarball.check_size(partial, unpacked_bytes)
        except GpuwhyError:
            raise GpuwhyError(
                f"{folder}: its archive would unpack to more than `gpuwhy verify` accepts; share the folder itself"
            ) from None
    withheld = sum(artifact["withheld"] for artifact in artifacts)
    return replace(
        verified,
        checked=len(artifacts) - withheld,
        withheld=withheld,
        manifest_sha256=sha256,
        manifest=manifests.parse(text),
        archived_from=original,
        notes=screened.notes + [_NO_WORKFLOW] * (version < crate.FORMAT),
    )


def _contents(folder: Path, written: dict[str, bytes], artifacts: list[Json]) -> Iterator[tuple[str, int, IO[bytes]]]:
    for path, content in written.items():
        yield path, len(content), io.BytesIO(content)
    for path in (artifact["path"] for artifact in artifacts if not artifact["withheld"]):
        with (folder / path).open("rb") as stream:
            yield path, (folder / path).stat().st_size, stream
