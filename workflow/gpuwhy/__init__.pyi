from gpuwhy.api.diagnoses import ProfileDiagnosis, RanksDiagnosis, TraceDiagnosis, diagnose
from gpuwhy.api.results import Results, load
from gpuwhy.api.studies import run
from gpuwhy.errors import GpuwhyError

__all__ = ["GpuwhyError", "ProfileDiagnosis", "RanksDiagnosis", "Results", "TraceDiagnosis", "diagnose", "load", "run"]
__version__: str
