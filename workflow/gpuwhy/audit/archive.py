"""Pack a study's results into one .tar.xz file."""

import io
import lzma
import tarfile
from pathlib import Path
from typing import IO

from gpuwhy import files
from gpuwhy.audit import manifest as manifests
from gpuwhy.audit.verify import Verified, verify
from gpuwhy.errors import GpuwhyError
from gpuwhy.evidence import keys


def archive(folder: Path, output: Path, *, with_private: bool = False) -> Verified:
    """Verify the folder, and pack it only if it passes.

    Files are packed as they are. The manifest alone differs: it marks what was left out, and names the original.
    """
    if not folder.is_dir():
        raise GpuwhyError(f"{folder}: not a folder; give the results folder of one study, such as results/NAME")
    if not output.name.endswith(".tar.xz") or output.is_dir():
        raise GpuwhyError(f"{output}: an archive is a file whose name ends in .tar.xz")
    verified = verify(folder)
    if verified.problems or verified.manifest is None:
        return verified
    artifacts = [
        artifact | {"withheld": artifact["withheld"] or (artifact["private"] and not with_private)}
        for artifact in verified.manifest["artifacts"]
    ]
    original = {"archived_from": verified.manifest.get("archived_from", verified.manifest_sha256)}
    manifest = manifests.sealed(verified.manifest | original | {"artifacts": artifacts}).encode()
    top = keys.slug(verified.manifest["study"])

    with (
        files.replacing(output) as partial,
        lzma.open(partial, "wb") as stream,
        tarfile.open(fileobj=stream, mode="w") as tar,
    ):

        def add(path: str, size: int, content: IO[bytes]) -> None:
            member = tarfile.TarInfo(f"{top}/{path}")  # no owner and no date, so the same results give the same bytes
            member.size = size
            tar.addfile(member, content)

        # The manifest goes first, so that it can be read without unpacking the rest.
        add(manifests.MANIFEST, len(manifest), io.BytesIO(manifest))
        for path in (artifact["path"] for artifact in artifacts if not artifact["withheld"]):
            with (folder / path).open("rb") as content:
                add(path, (folder / path).stat().st_size, content)
    return verified
