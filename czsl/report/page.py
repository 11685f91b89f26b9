"""Render the report as one HTML file that needs no network."""

import base64
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from jinja2.utils import htmlsafe_json_dumps
from markupsafe import Markup
from matplotlib.figure import Figure

from czsl.config.schema import flatten
from czsl.data.vocabulary import KINDS, WORLDS, Vocabulary
from czsl.errors import join_words, warn
from czsl.evaluation.metrics import best_epoch, validation_score
from czsl.report import charts, explorer, figures, published, seen_unseen
from czsl.report.model_answers import ModelAnswers, rank_on_validation
from czsl.report.text import escape_invisible, one_decimal

MAX_PAGE_BYTES = 9_500_000
MIN_THUMBNAIL_BYTES = 2_000_000  # thumbnails get this much even if the answers alone fill the page
# What is trained in the tuning modes that a method can fix for itself, whatever `tuning` says.
TUNED_IN_FIXED_MODE = {
    "frozen": "nothing",
    "prefix": "the prompts' prefix",
    "tokens": "the names' tokens",
}
DEFAULT_PRECISION = "0.95"  # the `--accept` value that is shown first, as a key of results.json


class OtherExperiment(NamedTuple):
    """The experiment named in `report.compare`, against which the report compares this one."""

    name: str
    predictions: dict[str, dict[str, Any]]  # each method's predictions.json
    results: dict[str, dict[str, Any]]  # each method's results.json


def render(
    reported: dict[str, dict[str, Any]],
    vocabulary: Vocabulary,
    thumbnails: dict[str, str],
    clusters: dict[str, Any] | None = None,
    other: OtherExperiment | None = None,
    refitted: dict[str, dict[str, Any]] | None = None,
    folder_name: str = "",
) -> str:
    """Return the HTML of the report.

    Args:
        reported: Each method's data/reported/<method>.json, which the `evaluate` stage writes.
        vocabulary: The attributes, objects and pairs of the data set.
        thumbnails: Base64 WebP thumbnails of test photos, by the image's name.
        clusters: The arrays of CoFAD's clusters, if CoFAD was run.
        other: An experiment to compare with. If it is not comparable, it is left out with a
            warning.
        refitted: Each refitted model's cross-validated `figures`, and what it has `accepted`.
        folder_name: The name of the user's folder of photos, shown in place of the data set's.
    """
    methods = rank_on_validation({method: file["results"] for method, file in reported.items()})
    best_method = methods[0]
    refitted = refitted or {}
    results = {method: reported[method]["results"] for method in methods}
    best_result = results[best_method]
    predictions = {method: reported[method]["predictions"] for method in methods}

    not_compared = None
    if other:
        not_compared = _why_not_comparable(other, methods, best_result["dataset_fingerprint"])
    other_names = {}  # what the page calls each method's model in the other experiment
    changed_settings = {}
    if not_compared:
        warn(not_compared)
    elif other:
        for method in methods:
            if method in other.predictions:
                other_names[method] = f"{method} in {other.name}"
                predictions[other_names[method]] = other.predictions[method]
                changed_settings[method] = _changed_settings(results[method], other.results[method])

    answers = ModelAnswers(predictions, vocabulary)
    accuracies = {
        world: {model: answers.accuracies(model, world) for model in predictions}
        for world in WORLDS
    }
    curves = None  # a seen-unseen curve needs test photos of unseen pairs
    if not answers.is_seen.all():
        curves = seen_unseen.as_charts(seen_unseen.from_results(results), accuracies)

    epochs = {
        method: result["training"] for method, result in results.items() if result["training"]
    }
    advice = {method: _training_advice(epochs[method]) for method in epochs}
    script_data = explorer.script_data(answers, reported[best_method])
    context = {
        "run": best_result,  # for the facts that all methods share
        "data_name": folder_name or best_result["dataset"],
        "refitted": refitted,
        "shipped": max(
            refitted, key=lambda x: refitted[x]["figures"]["pair"]["accuracy"], default=None
        ),
        "results": results,
        "best": best_method,
        "answers": answers,
        "accuracies": accuracies,
        "other_names": other_names,
        "not_compared": not_compared,
        "changed_settings": changed_settings,
        "published": published.by_method(best_result["dataset"]),
        "curves": curves,
        "acceptance_charts": {
            method: charts.acceptance_chart(result["acceptance"], DEFAULT_PRECISION)
            for method, result in results.items()
        },
        "training_charts": charts.training_charts(results),
        "best_epochs": {method: best_epoch(epochs[method]) for method in epochs},
        "training_advice": {method: text for method, text in advice.items() if text},
        "clusters": _cluster_members(clusters, vocabulary) if clusters else None,
        "eigen_gap": figures.describe_gap(clusters, vocabulary) if clusters else None,
        "graph": _as_base64(figures.draw_graph(clusters, vocabulary)) if clusters else None,
        "held_back": _held_back_by_their_rule(results),
        "settings": {method: _method_settings(result) for method, result in results.items()},
        "data": _script_safe_json(script_data),
    }

    # The thumbnails get the room that the rest of the page leaves.
    template = _jinja_environment().get_template("page.html.j2")
    bytes_without_thumbnails = len(template.render(context, photos="").encode())
    thumbnail_bytes = max(MIN_THUMBNAIL_BYTES, MAX_PAGE_BYTES - bytes_without_thumbnails)
    photos = explorer.choose_thumbnails(answers, thumbnails, thumbnail_bytes)
    return template.render(context, photos=_script_safe_json(photos))


def _why_not_comparable(
    other: OtherExperiment, methods: list[str], dataset_fingerprint: str
) -> str | None:
    """Return why the report cannot compare this run with `other`, or None if it can.

    The reason is that `other` ran none of `methods`, or ran on other data. Neither raises, since
    the param `report.compare` may still name an old experiment after such changes.
    """
    shared = [other.predictions[method] for method in methods if method in other.predictions]
    if not shared:
        reason = f"ran none of {', '.join(methods)}"
    elif any(predictions["dataset_fingerprint"] != dataset_fingerprint for predictions in shared):
        reason = "ran on other data"
    else:
        return None
    return f"{other.name} {reason}, so it is not compared. Change report.compare, or clear it."


def _changed_settings(
    result: dict[str, Any], other_result: dict[str, Any]
) -> dict[str, tuple[str, str]]:
    """Return the settings in which two results.json differ, each with its two values as text."""
    here = _method_settings(result) | _shared_settings(result)
    there = _method_settings(other_result) | _shared_settings(other_result)
    changed = {}
    for key in here | there:
        value = here.get(key, "none")
        other_value = there.get(key, "none")
        if value != other_value:
            changed[key] = value, other_value
    return changed


def _jinja_environment() -> jinja2.Environment:
    """Return the templates' environment, which escapes HTML and shows invisible characters."""
    environment = jinja2.Environment(
        loader=jinja2.FileSystemLoader(Path(__file__).parent),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        finalize=lambda value: escape_invisible(value) if type(value) is str else value,
        trim_blocks=True,
    )
    environment.filters |= {
        "one_decimal": one_decimal,
        "with_commas": "{:,}".format,
        "join_words": join_words,
    }
    environment.globals |= {
        "KINDS": KINDS,
        "FEW_PHOTOS": explorer.FEW_PHOTOS,
        "DEFAULT_PRECISION": DEFAULT_PRECISION,
        "validation_score": validation_score,
    }
    return environment


def _script_safe_json(content: Any) -> Markup:
    """Return compact JSON in which everything that could end a <script> element is escaped."""
    return htmlsafe_json_dumps(content, separators=(",", ":"), ensure_ascii=False)


def _as_base64(figure: Figure) -> str:
    """Return a figure as a PNG file in base64."""
    return base64.b64encode(figures.to_bytes(figure, "png")).decode()


def _held_back_by_their_rule(results: dict[str, dict[str, Any]]) -> dict[str, dict[str, Any]]:
    """Return the methods that the scoring rule `log` would put ahead of others on validation.

    Each has its closed-world `auc` under that rule, and the methods that it then `passes`.
    """
    aucs = {method: x["metrics"]["val"]["closed"]["auc"] or 0 for method, x in results.items()}
    held_back = {}
    for method, result in results.items():
        if result["training"] and result["scoring"].get("scoring", "log") != "log":
            auc = best_epoch(result["training"])["val_auc"] or 0
            if passes := [other for other in aucs if aucs[method] < aucs[other] < auc]:
                held_back[method] = {"auc": auc, "passes": passes}
    return held_back


def _training_advice(epochs: list[dict[str, Any]]) -> str | None:
    """Return a hint on the learning rate or number of epochs, from the per-epoch training log.

    There is one if the loss did not fall, or if validation chose the first or the last epoch.
    Otherwise return None.
    """
    first_loss = sum(epochs[0]["losses"].values())
    last_loss = sum(epochs[-1]["losses"].values())
    if len(epochs) > 1 and last_loss >= first_loss:
        return "Its loss did not fall. Try another learning rate."
    best = best_epoch(epochs)
    if best.get("kept"):
        return None
    if best is epochs[-1]:
        return "It was best at the end, so more epochs may help."
    if best is epochs[0]:
        return "It was best at once. Try a lower learning rate."
    return None


def _cluster_members(
    clusters: dict[str, Any], vocabulary: Vocabulary
) -> list[dict[str, list[tuple[str, float]]]]:
    """Return each cluster's "Attributes" and "Objects" as (name, membership), strongest first."""
    names = vocabulary.attributes + vocabulary.objects
    members_by_cluster = []
    for cluster, memberships in enumerate(clusters["memberships"].T):
        members: dict[str, list[tuple[str, float]]] = {"Attributes": [], "Objects": []}
        for index in np.argsort(-memberships, kind="stable"):
            if clusters["assignment"][index] == cluster:
                kind = "Attributes" if index < len(vocabulary.attributes) else "Objects"
                members[kind].append((names[index], float(memberships[index])))
        members_by_cluster.append(members)
    return members_by_cluster


def _method_settings(result: dict[str, Any]) -> dict[str, str]:
    """Return a result's tuning mode and method settings as text, by their keys in params.yaml."""
    settings = result["settings"]
    method = settings["method"]
    nested = {
        "tuning": settings["tuning"],
        method: settings["params"] | result["scoring"] | result["in_effect"],
    }
    if settings["tuning"] in TUNED_IN_FIXED_MODE:
        del nested["tuning"]
        nested["Tuned, whatever the file says"] = TUNED_IN_FIXED_MODE[settings["tuning"]]
    nested |= {key: settings[key] for key in ("prompts", "adapters") if settings[key]}
    return {key: _format_setting(value) for key, value in flatten(nested).items()}


def _shared_settings(result: dict[str, Any]) -> dict[str, str]:
    """Return, as text by key, a results.json's settings other than the method's own params.

    They include the backbone, the image size, the precision, the seed and the evaluation options.
    """
    settings = result["settings"]
    nested = {
        "backbone": result["backbone"]["name"],
        "features.image_size": result["backbone"]["image_size"],
        "compute.precision": result["precision"],
        "seed": settings["seed"],
        "photos_per_pair": settings["photos_per_pair"] or "all",
        "evaluation": result["evaluation"],
        "The method's version": settings["version"],
    }
    return {key: _format_setting(value) for key, value in flatten(nested).items()}


def _format_setting(value: Any) -> str:
    """Return a setting's value as text, such as "true", "none" or "a, b" for a list."""
    if isinstance(value, list):
        return ", ".join(map(_format_setting, value))
    if isinstance(value, bool):
        return str(value).lower()
    return "none" if value is None else str(value)
