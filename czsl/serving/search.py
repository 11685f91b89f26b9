"""This module finds the photos that best show a pair, a name of the model's, or any other words."""

from collections.abc import Callable, Iterable
from pathlib import Path

import numpy as np
import torch

from czsl.data.vocabulary import identity
from czsl.errors import CzslError, join_words, warn
from czsl.serving import new_words, search_index
from czsl.serving.names import PairName, UnknownPairError, find_pair
from czsl.serving.pictures import OnError, Picture
from czsl.serving.predictor import Predictor
from czsl.serving.search_index import SearchIndex

PictureOfRow = Callable[[int], Picture]  # It returns the picture that a row of an index describes.


def search(
    predictor: Predictor,
    query: PairName,
    among: Path | Iterable[Picture],
    top_k: int,
    on_error: OnError | None,
) -> list[tuple[Picture, float]]:
    """Return the `top_k` pictures that best show the query, with their scores, the best first.

    `among` is a folder, or the pictures themselves. If the model knows the query as an attribute,
    an object, a pair of both or an extra label such as `gender=women`, a picture's score is that of
    its best prediction that fits the query minus that of its best one that does not. For other
    text, it is the cosine between the backbone's embeddings of the picture and the text.
    """
    if top_k < 1:
        raise CzslError(f"top_k is {top_k}, but should be at least 1.")
    # The query is read before the photos, since it may be refused.
    tag_column = _find_tag_name(predictor, query)
    matching = None
    if tag_column is None:
        matching = _matching_pairs(predictor, query)
        if matching is None:
            text = new_words.encode_name(predictor.text_tower, str(query), predictor.model.runtime)

    index, picture_of_row = _index_of(predictor, among, on_error)
    if tag_column is not None:
        scores = index.leads[:, tag_column]
    elif matching is not None:
        scores = _pair_margins(predictor, index, matching, picture_of_row, top_k)
    else:
        scores = (torch.from_numpy(index.embeddings).float() @ text[0].cpu()).numpy()
    best_rows = np.argsort(-scores, kind="stable")[:top_k]
    return [(picture_of_row(row), float(scores[row])) for row in best_rows]


def _index_of(
    predictor: Predictor, among: Path | Iterable[Picture], on_error: OnError | None
) -> tuple[SearchIndex, PictureOfRow]:
    """Return the search index of a folder or of pictures, and a function from row to picture.

    The index has a row of embeddings and scores for each readable picture. A folder's index is
    cached on disk where possible.
    """
    if isinstance(among, Path):
        file_names, index = search_index.of_folder(predictor, among, on_error)
        return index, lambda row: among / file_names[row]
    pictures, index = search_index.build(predictor, among, on_error)
    return index, pictures.__getitem__


def _find_tag_name(predictor: Predictor, query: PairName) -> int | None:
    """Return the position of a query such as `gender=women` or `women` among all tag values.

    A tag is an extra label column, such as gender. The position counts through the values of all
    the model's tags in order. Return None if the query is no tag's value, or is a bare word that is
    also an attribute or an object. Raise if several tags have that value.
    """
    if not isinstance(query, str):
        return None
    typed_tag, _, typed_name = map(identity, query.rpartition("="))
    vocabulary = predictor.model.vocabulary
    if not typed_tag and typed_name in map(identity, vocabulary.attributes + vocabulary.objects):
        return None
    tag_names = [
        (tag, name)
        for tag, classifier in predictor.tags.items()
        for name in classifier.model.vocabulary.attributes
    ]
    matches = [
        position
        for position, (tag, name) in enumerate(tag_names)
        if identity(name) == typed_name and typed_tag in ("", identity(tag))
    ]
    if len(matches) > 1:
        spelt_out = ["=".join(tag_names[position]) for position in matches]
        raise CzslError(f"Several tags have that name. Say {join_words(spelt_out, 'or')}.")
    return matches[0] if matches else None


def _passes_filter(predictor: Predictor) -> np.ndarray:
    """Return a mask [P] over all attribute-object pairs, True for those that can be predicted.

    These are the pairs seen in training, and the unseen ones that the feasibility filter does not
    remove as implausible.
    """
    world = predictor.open_world_classifier.world
    columns = np.arange(len(world.pairs))
    return (columns < world.seen_count) | (columns >= world.starts[-1])


def _matching_pairs(predictor: Predictor, query: PairName) -> np.ndarray | None:
    """Return a mask [P] over all attribute-object pairs, True for those that fit a search query.

    The query names a pair, an attribute or an object. Return None if the model does not know its
    words, so that the caller searches by text embedding. Raise instead if the query is a tuple, or
    if the backbone's image and text embeddings cannot be compared.
    """
    pairs = predictor.open_world_classifier.world.pairs
    if not len(pairs):  # This is a backbone that was given no names.
        return None
    try:
        matching = (pairs == find_pair(predictor.model.vocabulary, query)).all(1)
    except UnknownPairError as error:
        if not isinstance(query, str):
            raise
        with_primitive = _pairs_with_primitive(predictor, query)
        if with_primitive is not None:
            return with_primitive
        record = predictor.model.description.backbone
        if record.fitted_map:
            raise CzslError(
                f"{error} It cannot take other words, because the towers of {record.name} "
                "share no space."
            ) from None
        warn(f"{error} So the backbone alone ranks the photos, by their cosine to the words.")
        return None
    if not (matching & _passes_filter(predictor)).any():
        warn(f"The open-world filter removes {query!r}, so `czsl predict` never gives it.")
    return matching


def _pairs_with_primitive(predictor: Predictor, query: str) -> np.ndarray | None:
    """Return a mask [P] of the pairs whose attribute or object is the query, or None if none is.

    Pairs that the feasibility filter removes as implausible are left out, unless no match would
    remain.
    """
    vocabulary = predictor.model.vocabulary
    is_attribute = np.array([identity(name) == identity(query) for name in vocabulary.attributes])
    is_object = np.array([identity(name) == identity(query) for name in vocabulary.objects])
    if not is_attribute.any() and not is_object.any():
        return None
    pairs = predictor.open_world_classifier.world.pairs
    matching = is_attribute[pairs[:, 0]] | is_object[pairs[:, 1]]
    feasible = matching & _passes_filter(predictor)
    return feasible if feasible.any() else matching


def _pair_margins(
    predictor: Predictor,
    index: SearchIndex,
    matching: np.ndarray,
    picture_of_row: PictureOfRow,
    top_k: int,
) -> np.ndarray:
    """Return each photo's best score among the `matching` pairs minus its best other score, as [N].

    `matching` [P] marks the attribute-object pairs that fit a search query. `index` holds only each
    photo's highest-scoring pairs, so for some photos it gives just an upper bound on this margin.
    The model is run again on those photos until the `top_k` largest margins are exact.
    """
    rivals = _passes_filter(predictor) & ~matching
    if not rivals.any():
        raise CzslError("The model knows nothing else, so every photo fits this query.")
    best_match = _best_indexed_score(index, matching)
    best_rival = _best_indexed_score(index, rivals)
    is_exact = np.isfinite(best_match) & np.isfinite(best_rival)
    # A pair that is not in the index scores no more than the last one that is.
    margins = np.maximum(best_match, index.gaps[:, -1]).astype(float) - best_rival

    window = top_k
    while True:
        order = np.argsort(-margins, kind="stable")
        if is_exact[order[:top_k]].all():
            return margins
        leading = order[:window]
        rows = leading[~is_exact[leading]]
        exact_margins = []
        for _, inputs in predictor.reader.batches(map(picture_of_row, rows), None):
            scores = search_index.open_world_scores(predictor, inputs).numpy()
            exact_margins.append(scores[:, matching].max(1) - scores[:, rivals].max(1))
        margins[rows] = np.concatenate(exact_margins)
        is_exact[rows] = True
        window *= 2


def _best_indexed_score(index: SearchIndex, mask: np.ndarray) -> np.ndarray:
    """Return each photo's best score [N] among the attribute-object pairs marked in `mask` [P].

    Scores are relative to the photo's top pair. `index` keeps only each photo's highest-scoring
    pairs, and the result is −∞ if none of those is marked.
    """
    is_masked = mask[index.columns]
    rows = np.arange(len(is_masked))
    first = is_masked.argmax(1)
    return np.where(is_masked[rows, first], index.gaps[rows, first], -np.inf)
