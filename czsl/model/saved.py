"""The model folder: what was trained, and all else that predicting needs but the backbone."""

from pathlib import Path
from typing import Any

from czsl import artifacts, code_hashes, methods
from czsl.backbones import loading
from czsl.errors import OWN_COPY, CzslError, warn
from czsl.model import saved_text
from czsl.model.cached_text import FrozenText
from czsl.model.description import Description
from czsl.model.model import Fixed, Model, Prototypes
from czsl.model.saved_text import SavedText
from czsl.runtime import Runtime
from czsl.schema import validate

ARRAYS = ("weights.safetensors", "fixed.safetensors")
RESTORE = "Copy the folder again or, in its project, restore it with `dvc checkout --force`."
OTHER_WEIGHTS = "The model works only with the weights that it was trained on; restore them."
# The hashes of released methods whose models today's files run with the same answers.
RELEASED_CODE = {
    "baseline": ["7924714ebacf592d", "980560cc5b628a5f"],
    "cams": ["28a599bcb86b1451"],
    "cofad": ["53f6b5b0f2617d95", "72776ffcbc1845ae"],
    "coop": ["0e5ff651c7c9407b", "e76057eee969c131"],
    "csp": ["99e0df1cfe4d8f0c", "2192deac1de99043"],
    "dfsp": ["ecfc98650e12f1e4"],
    "dpjl": ["3b1b5ee2e4b94c2b", "7f2ecd0647a06f13"],
    "fusion": ["38d02871896898df", "1d1739f1aa09c809"],
    "probe": ["eaa376878cae33df", "c034b623d8005f56"],
    "troika": ["c1183bfd5181df01"],
}


def save(model: Model, folder: Path) -> None:
    weights = {name: tensor.cpu() for name, tensor in model.state_dict().items()}
    groups = vars(model.fixed).items()
    fixed = {f"{group}/{name}": t for group, arrays in groups for name, t in arrays.items()}
    artifacts.write_arrays(folder / "weights.safetensors", weights)
    artifacts.write_arrays(folder / "fixed.safetensors", fixed)
    described = model.description.model_dump(mode="json")
    hashes = _hashes(folder, described)
    artifacts.write_json(folder / "model.json", described | {"hashes": hashes}, indent=None)


def _hashes(folder: Path, described: dict[str, Any]) -> dict[str, str]:
    """That of model.json leaves out the backbone's name, which is edited when a backbone moves."""
    own = described | {"backbone": described["backbone"] | {"name": ""}}
    files = {name: artifacts.fingerprint(folder / name) for name in ARRAYS}
    return {"model.json": artifacts.fingerprint(own), **files}


def keep_prototypes(model: Model, everything: Prototypes) -> None:
    """Have `save` store the prototypes of all A×O pairs, where `load` could then use them."""
    if model.description.backbone.image_tower and not model.method.reads_states:
        arrays = saved_text.arrays(
            everything.text, everything.pairs, model.frozen_text, model.vocabulary
        )
        model.fixed.prototypes.update(arrays)


def describe(folder: Path) -> Description:
    path = folder / "model.json"
    if not path.is_file():
        raise CzslError(f"{folder} has no model.json. Give a folder such as data/models/fusion.")
    if absent := [name for name in ARRAYS if not (folder / name).is_file()]:
        raise CzslError(f"{folder} lacks {' and '.join(absent)}. {RESTORE}")
    described = artifacts.read_json(path)
    recorded = described.pop("hashes", {} if "refitted" in described else None)  # not in format 1
    if recorded is not None and isinstance(described.get("backbone"), dict):
        found, recorded = _hashes(folder, described), recorded if isinstance(recorded, dict) else {}
        if changed := [str(folder / name) for name in found if recorded.get(name) != found[name]]:
            raise CzslError(
                f"{' and '.join(changed)}: damaged or edited since the model was saved. {RESTORE}"
            )
    if isinstance(settings := described.get("settings"), dict) and "method" in settings:
        methods.get(settings["method"])  # a method that this czsl lacks is no fault of the file
    return validate(Description, described, path)


def identity(folder: Path) -> str:
    """Changes with anything in a model that loads. Only format 1 records no hashes."""
    path = folder / "model.json"
    unrecorded = () if "hashes" in artifacts.read_json(path) else ARRAYS
    return artifacts.fingerprint(path, *(folder / name for name in unrecorded))


def load(folder: Path, runtime: Runtime, text: FrozenText | None = None) -> Model:
    """With the cached `text`, the backbone is loaded only for a model whose towers run.

    Without it, a model that has saved its prototypes gets the image tower alone.
    """
    description, fixed = describe(folder), Fixed()
    for key, tensor in artifacts.read_arrays(folder / "fixed.safetensors", framework="pt").items():
        group, _, name = key.partition("/")
        getattr(fixed, group)[name] = tensor
    weights = artifacts.read_arrays(folder / "weights.safetensors", framework="pt")
    settings, runtime = description.settings, runtime.as_trained(description.precision)
    record, name = description.backbone, settings.method
    if text is None and fixed.prototypes:
        kept = SavedText(fixed.prototypes, description.vocabulary, runtime.device)
        weights = {key: weight for key, weight in weights.items() if not key.startswith("text.")}
        image = loading.restore_image(record, runtime, OTHER_WEIGHTS)
        model = Model(description, fixed, runtime, image, kept)
    else:
        needed = text is None or settings.runs_towers
        backbone = loading.restore(record, runtime, OTHER_WEIGHTS) if needed else None
        model = Model(description, fixed, runtime, backbone, text)
    code = f"czsl/methods/{name}.py or its layers. {OWN_COPY}"
    try:
        model.load_state_dict(weights)
    except RuntimeError:
        raise CzslError(f"The model was trained with another {code}") from None
    if settings.code not in (code_hashes.method(name), *RELEASED_CODE.get(name, [])):
        warn(f"The model was trained with another version of {code}")
    return model.eval()
