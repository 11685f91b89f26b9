"""The report: one HTML file that needs no network."""

from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup

from czsl.data.vocabulary import KINDS, WORLDS, Vocabulary
from czsl.errors import join_words, warn
from czsl.evaluation.metrics import best_epoch, validation_score
from czsl.graph.clustering import eigen_gap
from czsl.report import charts, explorer, published
from czsl.report.findings import Findings, best_on_validation
from czsl.report.tables import flatten
from czsl.report.text import tenths, visible

MOST_BYTES = 9_500_000
PHOTOS_AT_LEAST = 2_000_000  # bytes, even where the answers alone fill the page
OWN_MODES = {"frozen": "nothing", "prefix": "the prompts' prefix", "tokens": "the names' tokens"}
USUAL = "0.95"  # the precision that is shown first, as a key of the results


class Other(NamedTuple):
    """A second experiment."""

    name: str
    # Both are by method.
    predictions: dict[str, dict[str, Any]]
    results: dict[str, dict[str, Any]]


def render(
    reported: dict[str, dict[str, Any]],
    vocabulary: Vocabulary,
    thumbnails: dict[str, str],
    clusters: dict[str, Any] | None = None,
    other: Other | None = None,
    final: dict[str, dict[str, Any]] | None = None,
    folder: str = "",
) -> str:
    """`reported` has what the evaluate stage leaves for each method, and `clusters` are CoFAD's.

    `final` has the figures of each refitted model, and `folder` is the name of the user's own.
    """
    order = best_on_validation({method: own["results"] for method, own in reported.items()})
    results, run = {m: reported[m]["results"] for m in order}, reported[order[0]]["results"]
    if obstacle := other and _obstacle(other, order, run["dataset_fingerprint"]):
        warn(obstacle)
        other = None
    elsewhere = {m: f"{m} in {other.name}" for m in order if other and m in other.predictions}
    predictions = {method: reported[method]["predictions"] for method in order}
    predictions |= {name: other.predictions[m] for m, name in elsewhere.items()} if other else {}
    findings = Findings(predictions, vocabulary)
    saved = {w: {name: findings.accuracies(name, w) for name in predictions} for w in WORLDS}
    content = {
        "run": run,
        "data_name": folder or run["dataset"],
        "final": final or {},
        "results": results,
        "best": order[0],
        "findings": findings,
        "saved": saved,
        "elsewhere": elsewhere,
        "obstacle": obstacle,
        "changed": other and {m: _changed(results[m], other.results[m]) for m in elsewhere},
        "published": published.by_method(run["dataset"]),
        "curves": None if findings.seen.all() else charts.seen_unseen(results, saved),
        "acceptance": {m: charts.acceptance(r["acceptance"], USUAL) for m, r in results.items()},
        "training": charts.training(results),
        "kept": {m: best_epoch(r["training"]) for m, r in results.items() if r["training"]},
        "doubts": {m: doubt for m, r in results.items() if (doubt := _doubt(r["training"]))},
        "clusters": clusters and _members(clusters, vocabulary),
        "eigen_gap": clusters and eigen_gap(clusters),
        "settings": {method: _settings(result) for method, result in results.items()},
        "data": _json(explorer.data(findings, reported[order[0]]["training_images"])),
    }
    template = _environment().get_template("page.html.j2")
    room = max(PHOTOS_AT_LEAST, MOST_BYTES - len(template.render(content, photos="").encode()))
    return template.render(content, photos=_json(explorer.photos(findings, thumbnails, room)))


def _obstacle(other: Other, methods: list[str], fingerprint: str) -> str | None:
    """It is no error, because `report.compare` stays set while the data and the methods change."""
    shared = [other.predictions[m] for m in methods if m in other.predictions]
    if not shared:
        reason = f"ran none of {', '.join(methods)}"
    elif any(own["dataset_fingerprint"] != fingerprint for own in shared):
        reason = "ran on other data"
    else:
        return None
    return f"{other.name} {reason}, so it is not compared. Change report.compare, or clear it."


def _changed(*results: dict[str, Any]) -> dict[str, tuple[str, str]]:
    """The settings in which a method's results here and there differ."""
    here, there = (_settings(result) | _shared_settings(result) for result in results)
    both = {key: (here.get(key, "none"), there.get(key, "none")) for key in here | there}
    return {key: values for key, values in both.items() if values[0] != values[1]}


def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: visible(value) if type(value) is str else value,
        trim_blocks=True,
    )
    environment.filters |= {"tenths": tenths, "grouped": "{:,}".format, "listed": join_words}
    environment.globals |= {
        "KINDS": KINDS,
        "FEW": explorer.FEW,
        "USUAL": USUAL,
        "on_validation": validation_score,
    }
    return environment


def _json(content: Any) -> Markup:
    """With escapes for all that could end a script element."""
    return htmlsafe_json_dumps(content, separators=(",", ":"), ensure_ascii=False)


def _doubt(curve: list[dict[str, Any]]) -> str | None:
    """What a course of training suggests, if it is not the usual one."""
    if not curve:
        return None
    first, last = (sum(entry["losses"].values()) for entry in (curve[0], curve[-1]))
    if len(curve) > 1 and last >= first:
        return "Its loss did not fall. Try another learning rate."
    if (kept := best_epoch(curve)) is curve[-1]:
        return "It was best at the end, so more epochs may help."
    return "It was best at once. Try a lower learning rate." if kept is curve[0] else None


def _members(clusters: dict[str, Any], vocabulary: Vocabulary) -> list[dict[str, list[Any]]]:
    """Each cluster's attributes and objects with their memberships, the firmest first."""
    names, found = vocabulary.attributes + vocabulary.objects, []
    for cluster, shares in enumerate(clusters["memberships"].T):
        own = [
            i for i in np.argsort(-shares, kind="stable") if clusters["assignment"][i] == cluster
        ]
        kinds: dict[str, list[Any]] = {"Attributes": [], "Objects": []}
        for index in own:
            kind = "Attributes" if index < len(vocabulary.attributes) else "Objects"
            kinds[kind].append((names[index], float(shares[index])))
        found.append(kinds)
    return found


def _settings(result: dict[str, Any]) -> dict[str, str]:
    """What is particular to a method, under its keys in params.yaml."""
    settings, method = result["settings"], result["settings"]["method"]
    nested = {"tuning": settings["tuning"], method: settings["params"] | result["scoring"]}
    if settings["tuning"] in OWN_MODES:
        nested["Tuned, whatever the file says"] = OWN_MODES[nested.pop("tuning")]
    nested[method] |= result["in_effect"]
    nested |= {key: settings[key] for key in ("prompts", "adapters") if settings[key]}
    return {key: _shown(value) for key, value in flatten(nested).items()}


def _shared_settings(result: dict[str, Any]) -> dict[str, str]:
    """What else decides its figures."""
    settings, backbone = result["settings"], result["backbone"]
    nested = {
        "backbone": backbone["name"],
        "features.image_size": backbone["image_size"],
        "compute.precision": result["precision"],
        "seed": settings["seed"],
        "photos_per_pair": settings["photos_per_pair"] or "all",
        "evaluation": result["evaluation"],
        "The method's version": settings["version"],
    }
    return {key: _shown(value) for key, value in flatten(nested).items()}


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ", ".join(map(_shown, value))
    return (
        str(value).lower() if isinstance(value, bool) else "none" if value is None else str(value)
    )
