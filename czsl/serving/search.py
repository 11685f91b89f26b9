"""The photos that best show a pair, an attribute, an object or any other words."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch

from czsl.data.vocabulary import identity
from czsl.errors import CzslError, join_words, warn
from czsl.serving import names, new_words, search_index
from czsl.serving.names import Named
from czsl.serving.pictures import OnError, Picture
from czsl.serving.predictor import Predictor
from czsl.serving.search_index import Index


def search(
    predictor: Predictor,
    query: Named,
    among: Path | Iterable[Picture],
    top_k: int,
    on_error: OnError | None,
) -> list[tuple[Picture, float]]:
    """`among` is a folder, or the pictures themselves."""
    if top_k < 1:
        raise CzslError(f"top_k is {top_k}, but should be at least 1.")
    wanted = _candidates(predictor, query) if (tag := _tag(predictor, query)) is None else None
    if wanted is None and tag is None:  # before the photos, since the words may be refused
        text = new_words.encode(predictor.text_tower, str(query), predictor.model.runtime)[0].cpu()
    picture: Callable[[int], Picture]
    if isinstance(among, Path):
        files, index = search_index.of_folder(predictor, among, on_error)
        picture = lambda i: among / files[i]  # noqa: E731
    else:
        pictures, index = search_index.build(predictor, among, on_error)
        picture = pictures.__getitem__
    if tag is not None:
        scores = index.leads[:, tag]
    elif wanted is None:
        scores = (torch.from_numpy(index.embeddings).float() @ text).numpy()
    else:
        scores = _leads(predictor, index, wanted, picture, top_k)
    return [(picture(i), float(scores[i])) for i in np.argsort(-scores, kind="stable")[:top_k]]


def _tag(predictor: Predictor, query: Named) -> int | None:
    """Its place among all tags' names, if it is one, such as `gender=women` or `women`."""
    if not isinstance(query, str):
        return None
    known = [
        (tag, name)
        for tag, own in predictor.tags.items()
        for name in own.model.vocabulary.attributes
    ]
    column, _, name = map(identity, query.rpartition("="))
    vocabulary = predictor.model.vocabulary
    if not column and name in map(identity, vocabulary.attributes + vocabulary.objects):
        return None
    found = [
        i for i, (t, n) in enumerate(known) if identity(n) == name and column in ("", identity(t))
    ]
    if len(found) > 1:
        raise CzslError(
            "Several tags have that name. Say "
            f"{join_words(('='.join(known[i]) for i in found), 'or')}."
        )
    return found[0] if found else None


def _unfiltered(predictor: Predictor) -> np.ndarray:
    columns, world = (
        np.arange(len(predictor.in_open_world.world.pairs)),
        predictor.in_open_world.world,
    )
    return (columns < world.seen_count) | (columns >= world.starts[-1])


def _candidates(predictor: Predictor, query: Named) -> np.ndarray | None:
    """[P]: the open world's pairs that the query names. None for words that the model lacks."""
    vocabulary, pairs = predictor.model.vocabulary, predictor.in_open_world.world.pairs
    if not len(pairs):  # a backbone that was given no names
        return None
    try:
        wanted = (pairs == names.find(vocabulary, query)).all(1)
    except names.Unknown as error:
        if not isinstance(query, str):
            raise
        sides = vocabulary.attributes, vocabulary.objects
        a, o = (np.array([identity(name) == identity(query) for name in side]) for side in sides)
        if a.any() or o.any():
            wanted = a[pairs[:, 0]] | o[pairs[:, 1]]
            return kept if (kept := wanted & _unfiltered(predictor)).any() else wanted
        if (record := predictor.model.description.backbone).fitted_map:
            raise CzslError(
                f"{error} It cannot take other words, because the towers of {record.name} "
                "share no space."
            ) from None
        warn(f"{error} So the backbone alone ranks the photos, by their cosine to the words.")
        return None
    if not (wanted & _unfiltered(predictor)).any():
        warn(f"The open-world filter removes {query!r}, so `czsl predict` never gives it.")
    return wanted


def _leads(
    predictor: Predictor,
    index: Index,
    wanted: np.ndarray,
    picture: Callable[[int], Picture],
    top_k: int,
) -> np.ndarray:
    """[N]: the best wanted score less the best other. It is exact for the `top_k` largest."""
    rivals = _unfiltered(predictor) & ~wanted
    if not rivals.any():
        raise CzslError("The model knows nothing else, so every photo fits this query.")

    def first(marked: np.ndarray) -> np.ndarray:
        found = marked[index.columns]
        at = np.arange(len(found)), found.argmax(1)
        return np.where(found[at], index.gaps[at], -np.inf)

    own, other = first(wanted), first(rivals)
    exact = np.isfinite(own) & np.isfinite(other)
    leads = (
        np.maximum(own, index.gaps[:, -1]).astype(float) - other
    )  # where not exact, a bound from above
    size = top_k
    while not exact[(order := np.argsort(-leads, kind="stable"))[:top_k]].all():
        chosen, size = order[:size][~exact[order[:size]]], 2 * size
        batches = predictor.reader.batches(map(picture, chosen), None)
        scores = (search_index.scores(predictor, inputs).numpy() for _, inputs in batches)
        leads[chosen] = np.concatenate([s[:, wanted].max(1) - s[:, rivals].max(1) for s in scores])
        exact[chosen] = True
    return leads
