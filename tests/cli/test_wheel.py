import zipfile

from gpuwhy import bundled
from support.project import Project


def test_the_wheel_replays_the_default_study_from_any_folder(tmp_path):
    project = Project(tmp_path / "elsewhere", "pagerank")
    project.python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, bundled.ROOT)
    (wheel,) = tmp_path.glob("*.whl")
    with zipfile.ZipFile(wheel) as packed:
        packed.extractall(tmp_path / "site")
        assert {"gpuwhy/formats/sqlite_scan.c", "gpuwhy/harness/include/gpuwhy.hpp"} <= set(packed.namelist())
    project.env["PYTHONPATH"] = str(tmp_path / "site")
    assert str(tmp_path) in project.python("-c", "from gpuwhy import bundled; print(bundled.SNAKEFILE)").stdout
    assert "claim sync: supported" in project.gpuwhy("run", "pagerank", "--cores", "2").stdout
    project.gpuwhy("verify", "results/pagerank")
