"""The Python API: the commands' workflows, accepting DataFrames and returning pandas tables.

Each name below is also in `idskit.__all__`, which must be readable without importing this package.
"""

from idskit.api.calibration import calibrate as calibrate
from idskit.api.comparison import compare as compare
from idskit.api.conversion import convert as convert
from idskit.api.demonstration import demo as demo
from idskit.api.display import ReportResult as ReportResult
from idskit.api.experiments import ExperimentResult as ExperimentResult
from idskit.api.experiments import experiment as experiment
from idskit.api.explanation import ExplainResult as ExplainResult
from idskit.api.explanation import explain as explain
from idskit.api.extraction import ExtractResult as ExtractResult
from idskit.api.extraction import extract as extract
from idskit.api.host_profile import HostResult as HostResult
from idskit.api.host_profile import host as host
from idskit.api.inspection import inspect as inspect
from idskit.api.plugins import check_plugins as check_plugins
from idskit.api.plugins import create_plugin as create_plugin
from idskit.api.plugins import list_plugins as list_plugins
from idskit.api.registry import ModelCardResult as ModelCardResult
from idskit.api.registry import ModelListResult as ModelListResult
from idskit.api.registry import add_note as add_note
from idskit.api.registry import add_tags as add_tags
from idskit.api.registry import delete_model as delete_model
from idskit.api.registry import export_model as export_model
from idskit.api.registry import import_model as import_model
from idskit.api.registry import list_models as list_models
from idskit.api.registry import remove_alias as remove_alias
from idskit.api.registry import remove_note as remove_note
from idskit.api.registry import remove_tags as remove_tags
from idskit.api.registry import set_alias as set_alias
from idskit.api.registry import show_model as show_model
from idskit.api.registry import verify_models as verify_models
from idskit.api.results import CompareResult as CompareResult
from idskit.api.results import InspectResult as InspectResult
from idskit.api.results import ScoreResult as ScoreResult
from idskit.api.scoring import Detector as Detector
from idskit.api.scoring import load as load
from idskit.api.scoring import score as score
from idskit.api.training import train as train
from idskit.api.training import tune as tune
from idskit.api.training_results import TrainResult as TrainResult
from idskit.api.training_results import TuneResult as TuneResult
