"""Results over seeds, as the lines of a table."""

import itertools
import json
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import yaml

from czsl.config.schema import flatten
from czsl.data.vocabulary import WORLDS
from czsl.errors import CzslError
from czsl.evaluation.metrics import HEADLINE
from czsl.report import published
from czsl.report.published import Published

FIGURES = [(world, key) for world in WORLDS for key in HEADLINE]
TITLES = {"seen": "S", "unseen": "U", "hm": "HM", "auc": "AUC"}
MAX_NAMES = 3  # of experiments, in one row
GAP_TITLES = {world: f"{world} AUC − published" for world in WORLDS}


class Spread(NamedTuple):
    """A figure's mean and standard deviation over seeds."""

    mean: float
    std: float | None  # None for one seed

    def __str__(self) -> str:
        """Return "mean ± std", the mean alone for one seed, or a dash if the mean is NaN."""
        if np.isnan(self.mean):  # it needs unseen pairs, and there are none
            return "–"
        return f"{self.mean:.1f}" if self.std is None else f"{self.mean:.1f} ± {self.std:.1f}"


class Quoted(Spread):
    """A published figure, with the paper's digits. NaN stands for a world that its table lacks."""

    def __str__(self) -> str:
        """Return the published number with one or two decimals, or "" if it is NaN."""
        return "" if np.isnan(self.mean) else f"{self.mean:.2f}".removesuffix("0")


@dataclass(frozen=True)
class ResultRow:
    """Results that differ in nothing but their seed."""

    setting: dict[str, str]  # data set, backbone, tuning and method
    params: dict[str, Any]
    by_seed: dict[int, dict[str, Any]]
    shared: frozenset[str]  # the params that are not the method's own
    curves: dict[int, dict[str, Any]] = field(default_factory=dict)  # on test, by seed and world
    experiments: list[str] = field(default_factory=list)  # the names of those that gave it
    changes: list[dict[str, Any]] = field(default_factory=list)  # theirs, against their commit

    def values(
        self, split: str, world: str, key: str, seeds: list[int] | None = None
    ) -> np.ndarray:
        """Return the metric `key`, such as "auc", on `split` for each of `seeds`, or for all seeds.

        `world` is the set of candidate pairs: "open" for all, or "closed" for the data set's own.
        """
        return np.array([self.by_seed[s][split][world][key] for s in seeds or self.by_seed], float)


def group(results: list[dict[str, Any]]) -> list[ResultRow]:
    """Group the contents of results.json files into sorted table rows, one per configuration.

    A row holds the runs that differ only in their seed, and not in their code either. Of two with
    the same seed, the later wins. Results of adapting to the test photos (transductive) get a row
    of their own.
    """
    rows: dict[str, ResultRow] = {}
    for result in results:
        settings = dict(result["settings"])
        backbone = result["backbone"]
        seed = settings.pop("seed")
        method = settings.pop("method")
        setting = {
            "data": f"{result['dataset']} ({result['dataset_fingerprint'][:6]})",
            "backbone": f"{backbone['name']}, {backbone['image_size']} px",
            "tuning": settings.pop("tuning") + (", fitted map" if backbone["fitted_map"] else ""),
        }
        settings["photos_per_pair"] = settings["photos_per_pair"] or "all"
        evaluation = {k: v for k, v in result["evaluation"].items() if k not in ("top_k", "adapt")}
        evaluation["feasibility_file"] = evaluation.pop("feasibility") or "none"
        settings["precision"] = result["precision"]
        method_params = (
            settings.pop("params") | result["scoring"] | {"version": settings.pop("version")}
        )
        method_params["code"] = result.get("code", "")[:6]
        shared = flatten({**settings, **evaluation})
        shared = {key: value for key, value in shared.items() if value is not None}  # if it is used
        params = {**flatten(method_params), **shared, "weights": backbone["weights"]}
        kinds = [(method, params, result["metrics"], result.get("curves"))]
        if "transductive" in result:
            adapted = {key: "log" if key == "scoring" else value for key, value in params.items()}
            kinds.append((f"{method} (transductive)", adapted, result["transductive"], None))
        for name, row_params, metrics, curves in kinds:
            row = ResultRow({**setting, "method": name}, row_params, {}, frozenset(shared))
            key = json.dumps(
                [row.setting, row_params, result["dataset_fingerprint"]], sort_keys=True
            )
            row = rows.setdefault(key, row)
            row.by_seed[seed] = metrics
            if curves:
                row.curves[seed] = curves["test"]
            if "experiment" in result and result["experiment"] not in row.experiments:
                row.experiments.append(result["experiment"])
            if result.get("changed") is not None:
                row.changes.append(result["changed"])

    def order(row: ResultRow) -> tuple[list[str], float]:
        """Return a sort key: data set, backbone, tuning mode, method, then photos per pair."""
        size = row.params["photos_per_pair"]
        return list(row.setting.values()), np.inf if size == "all" else size

    return sorted(rows.values(), key=order)


def variant(row: ResultRow, rows: list[ResultRow]) -> str:
    """Return, as key=value, the params in which a row differs from the others.

    A method's own params are compared only with rows of the same data and method.
    """

    def compared(key: str, other: ResultRow) -> bool:
        """Return whether the param `key` is comparable between `other` and the row being labelled.

        "weights" is if both have the same backbone, and a method's own if both have the same data
        and method. A general param is if both use it, or if their settings are the same.
        """
        if key == "weights":
            return other.setting["backbone"] == row.setting["backbone"]
        if key in row.shared:
            return key in other.shared or other.setting == row.setting
        return all(other.setting[name] == row.setting[name] for name in ("data", "method"))

    differing = {
        key: value
        for key, value in row.params.items()
        if any(compared(key, other) and other.params.get(key) != value for other in rows)
    }
    return _as_settings(differing)


def _as_settings(values: dict[str, Any]) -> str:
    """Return params as key=value, with spaces between them."""
    return " ".join(f"{key}={json.dumps(x)}" for key, x in values.items()).replace('"', "")


def _shared_changes(row: ResultRow) -> str:
    """Return, as key=value, the changes of params that all of a row's experiments made."""
    first, *others = row.changes
    shared = {key: x for key, x in first.items() if all(o.get(key) == x for o in others)}
    return _as_settings(shared)


def sort_by(rows: list[ResultRow], metric: str, split: str) -> list[ResultRow]:
    """Return each data set's rows by their falling mean of a metric, such as "closed.auc"."""
    world, key = metric.split(".")

    def order(row: ResultRow) -> tuple[str, float]:
        """Return the row's data set and its negated mean."""
        return row.setting["data"], -np.nan_to_num(row.values(split, world, key).mean())

    return sorted(rows, key=order)


def summary(rows: list[ResultRow], split: str, choose: str | None) -> list[dict[str, Any]]:
    """Return a table line for each row, with each metric's mean and std over seeds on `split`.

    `choose` names a metric, such as "open.hm". Among several rows with the same data and method,
    the one that is best by it on validation is then marked as chosen. If its lead over some others
    is within the noise of the seeds, they are all marked as tied.
    """
    table = []
    for number, row in enumerate(rows, 1):
        line: dict[str, Any] = {"row": number, **row.setting}
        line["scoring"] = row.params.get("scoring", "")
        if any(other.experiments for other in rows):
            more = len(row.experiments) - MAX_NAMES
            line["name"] = ", ".join(row.experiments[:MAX_NAMES]) + f" and {more} more" * (more > 0)
        if all(other.changes for other in rows):
            line["changed"] = _shared_changes(row)
        line["variant"] = variant(row, rows)
        line |= {"split": split, "seeds": len(row.by_seed)}
        for world, key in FIGURES:
            values = row.values(split, world, key)
            line[f"{world} {TITLES[key]}"] = Spread(
                values.mean(), values.std(ddof=1) if len(values) > 1 else None
            )
        if choose:
            world, key = choose.split(".")
            peers = [x for x in rows if all(x.setting[k] == line[k] for k in ("data", "method"))]
            best = max(peers, key=lambda other: other.values("val", world, key).mean())
            line[f"val {world} {TITLES[key]}"] = round(row.values("val", world, key).mean(), 2)
            leaders = [x for x in peers if x is best or not _leads_clearly(best, x, world, key)]
            mark = "yes" if len(leaders) == 1 else "tied"
            is_marked = len(peers) > 1 and any(leader is row for leader in leaders)
            line["chosen"] = mark if is_marked else ""
        table.append(line)
    return table


def _leads_clearly(row: ResultRow, other: ResultRow, world: str, key: str) -> bool:
    """Return whether the 95% interval of a row's lead on validation, paired by seed, is above 0."""
    seeds = sorted(row.by_seed.keys() & other.by_seed.keys())
    if len(seeds) < 2:
        return False
    gaps = row.values("val", world, key, seeds) - other.values("val", world, key, seeds)
    return bool(gaps.mean() > _half_width(gaps))


def _half_width(gaps: np.ndarray) -> float:
    """Return how far the 95% t-interval of the mean of two or more values reaches on each side."""
    from scipy import stats  # slow to import

    return stats.t.ppf(0.975, len(gaps) - 1) * stats.sem(gaps)


def beside_published(
    table: list[dict[str, Any]], rows: list[ResultRow], source: str
) -> list[dict[str, Any]]:
    """Return the test results `table` with a paper's results added after each data set's lines.

    `table` has one line for each of `rows`, and `source` names the paper's table. Each measured
    line also gets its AUC minus that of the matching published row. In the open world, that needs a
    file of feasibility scores, since the published rows were filtered by one.
    """
    joined = []
    measured = zip(table, rows, strict=True)
    for dataset, same_data in itertools.groupby(measured, lambda x: x[0]["data"].split()[0]):
        quoted = published.table(source, dataset)
        for line, row in same_data:
            match = _published_match(row, quoted)
            gaps: dict[str, float | str] = dict.fromkeys(GAP_TITLES.values(), "")
            for world, figures in match.worlds.items() if match else ():
                if world == "closed" or row.params["feasibility_file"] != "none":
                    gaps[GAP_TITLES[world]] = round(line[f"{world} AUC"].mean - figures["auc"], 1)
            joined.append({"row": line["row"], "figures": "measured"} | line | gaps)
        for paper in quoted:
            line = dict.fromkeys(joined[-1], "")
            line["figures"] = f"published, {paper.source}"
            line |= {"data": dataset, "method": paper.method, "variant": paper.variant}
            line |= {"backbone": paper.backbone, "tuning": paper.tuning, "split": "test"}
            for world, key in FIGURES:
                value = paper.worlds[world][key] if world in paper.worlds else np.nan
                line[f"{world} {TITLES[key]}"] = Quoted(value, None)
            joined.append(line)
    return joined if len(joined) > len(table) else table


def _published_match(row: ResultRow, quoted: list[Published]) -> Published | None:
    """Return the paper's result in `quoted` that corresponds to the measured `row`, or None.

    It must be of the same method, and all its key=value conditions must hold in the row's params.
    Of several, the one with the most conditions wins.
    """

    def has(setting: str) -> bool:
        """Return whether the measured row's params include `setting`, given as "key=value"."""
        key, _, value = setting.partition("=")
        return key in row.params and row.params[key] == yaml.safe_load(value)

    method = row.setting["method"]
    matches = [x for x in quoted if x.method == method and all(map(has, x.variant.split()))]
    return max(matches, key=lambda match: len(match.variant.split()), default=None)


def difference(rows: list[ResultRow], first: int, second: int, split: str) -> list[dict[str, Any]]:
    """Return a table of each metric's mean difference between two rows, with its 95% t-interval.

    It is row `first` minus row `second`, counted from 1, paired over the seeds that both have.
    Raise if they are of different data sets, or share fewer than two seeds.
    """
    if not (1 <= first <= len(rows) and 1 <= second <= len(rows)):
        raise CzslError(
            f"The table has the rows 1 to {len(rows)}. Print it without --diff to see them."
        )
    a, b = both = rows[first - 1], rows[second - 1]
    if a.setting["data"] != b.setting["data"]:
        raise CzslError(
            f"Rows {first} and {second} are of different data sets, so they do not pair."
        )
    seeds = sorted(a.by_seed.keys() & b.by_seed.keys())
    if len(seeds) < 2:
        raise CzslError(
            f"An interval needs two seeds that rows {first} and {second} share. Run more."
        )
    shared = {key: value for key, value in a.setting.items() if b.setting[key] == value}
    labels = (
        [*(r.setting[k] for k in r.setting if k not in shared), variant(r, rows)] for r in both
    )
    names = " − ".join(f"({' '.join(words).strip()})" for words in labels)
    heading = {**shared, "difference": names, "split": split, "seeds": len(seeds)}
    table = []
    for world, key in FIGURES:
        gaps = a.values(split, world, key, seeds) - b.values(split, world, key, seeds)
        reach = _half_width(gaps)
        shifts = {"mean": 0, "95% low": -reach, "95% high": reach}
        figures = {name: round(float(gaps.mean() + shift), 2) for name, shift in shifts.items()}
        table.append({**heading, "metric": f"{world} {TITLES[key]}", **figures})
    return table
