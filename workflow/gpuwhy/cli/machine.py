"""`gpuwhy doctor` and `gpuwhy tools install`."""

import argparse
from dataclasses import asdict

from gpuwhy import files
from gpuwhy.errors import DONE, GpuwhyError, suggest
from gpuwhy.toolchain import compatibility, gpu, install, tools
from gpuwhy.toolchain.doctor import checks

SCHEMA_VERSION = 1


def doctor(arguments: argparse.Namespace) -> int:
    if arguments.json:
        print(
            files.to_json({"schema_version": SCHEMA_VERSION, "checks": [asdict(check) for check in checks()]}), end=""
        )
        return DONE
    for check in checks():
        mark = "NO" if not check.works else "ok" if check.tested else "?"
        print(f"{mark:4}{check.name:11}{check.detail}")
        if check.remedy:
            print(f"{'':15}remedy: {check.remedy}")
    return DONE


def tools_command(arguments: argparse.Namespace) -> int:
    names = arguments.names or install.DEFAULT
    if unknown := [name for name in names if name not in install.PACKAGES]:
        raise GpuwhyError(f'there is no tool "{unknown[0]}"; {suggest(unknown[0], install.PACKAGES)}')
    for cuda, missing in install.missing(names).items():
        what = f"{', '.join(missing)} for CUDA {cuda}"
        print(f"Fetching {what} from conda-forge into {install.folder(cuda)}, under NVIDIA's licence.", flush=True)
        install.install(cuda, missing)
    for name in names:
        if not (fault := install.why_not(name)):
            tool = tools.require(name, "measure")
            print(f"{name} {tool.version}: {tool.path}")
        elif compatibility.release(name, gpu.find()):
            raise GpuwhyError(f"{name} was installed into {tools.prefix()}, but does not run on this machine")
        elif arguments.names:
            raise GpuwhyError(fault)
        else:  # the other tools are of use without it
            print(fault)
    return DONE
