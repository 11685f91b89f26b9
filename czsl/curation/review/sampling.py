"""Choose the photos that a person reviews next."""

import numpy as np

from czsl.curation.review.suggestions import NO_NAME

PHOTOS_PER_SCREEN = 24
PHOTOS_PER_TURN = 8  # with one suggested name, before the other names get their turn
RANDOM_PHOTOS = 16  # of a screen of unlabelled photos

# The states of a cell, the most urgent first.
DISPUTED = 0  # the suggestion differs from its label
BEGUN = 1  # it has no label, but another column of its photo has a label or a decision
NEW = 2  # no column of its photo has a label or a decision
AGREED = 3  # the suggestion is its label
CLOSED = 4  # it is decided, or the model has no suggestion for it yet


def cell_states(suggested: np.ndarray, labels: np.ndarray, decided: np.ndarray) -> np.ndarray:
    """Return how urgently each label of each photo needs review, as [N, C]. Lower is more urgent.

    The arguments [N, C] are the model's suggestions, the existing labels and the reviewer's
    decisions. The states are DISPUTED (the suggestion differs from the label), BEGUN (unlabelled,
    but the photo has another label), NEW (the photo has none), AGREED (the suggestion is the label)
    and CLOSED (decided, or no suggestion yet).
    """
    is_labelled = labels != NO_NAME
    is_decided = decided != NO_NAME
    is_closed = is_decided | (suggested == NO_NAME)
    is_disputed = is_labelled & (labels != suggested)
    photo_is_begun = (is_labelled | is_decided).any(1, keepdims=True)
    return np.select(
        (is_closed, is_disputed, is_labelled, photo_is_begun),
        (CLOSED, DISPUTED, AGREED, BEGUN),
        default=NEW,
    )


def choose_round(
    states: np.ndarray,
    suggested: np.ndarray,
    margins: np.ndarray,
    name_counts: list[np.ndarray],
    random_keys: np.ndarray,
) -> dict[int, np.ndarray]:
    """Choose the photos that a person reviews next, and return {label column: photo indices}.

    `states`, `suggested` and `margins` are [N photos, C label columns]: each label's urgency
    (lowest first), the model's suggested name and its score margin. `name_counts` has, for each
    column, the number of photos that each name has had so far.

    Photos are chosen among the labels in the most urgent state. Labels that the model disputes are
    ordered by how sure it is of its suggestion. Otherwise the names with the fewest photos so far
    go first, each with its least certain photos. But most unlabelled photos are taken by rising
    `random_keys` [N], so that they can measure a model. The dict is empty if all are CLOSED.
    """
    urgent_state = states.min(initial=CLOSED)
    if urgent_state == CLOSED:
        return {}
    is_due = states == urgent_state
    if urgent_state == DISPUTED:
        column = int(np.where(is_due, margins, -np.inf).max(0).argmax())
        due = np.flatnonzero(is_due[:, column])
        surest_first = due[np.argsort(-margins[due, column], kind="stable")]
        return {column: surest_first[:PHOTOS_PER_SCREEN]}

    def count_of_rarest_name(column: int) -> int:
        """Return how many photos the rarest suggested name in a label column has had so far.

        Only names suggested for the photos that are now most urgent to review are considered.
        """
        return name_counts[column][suggested[is_due[:, column], column]].min()

    column = min(np.flatnonzero(is_due.any(0)).tolist(), key=count_of_rarest_name)
    due = np.flatnonzero(is_due[:, column])
    ordered = _order_by_turns(due, suggested[:, column], margins[:, column], name_counts[column])
    at_random = due[np.argsort(random_keys[due])[: 0 if urgent_state == AGREED else RANDOM_PHOTOS]]
    targeted = ordered[~np.isin(ordered, at_random)][: PHOTOS_PER_SCREEN - len(at_random)]
    chosen = np.concatenate([targeted, at_random])

    # The other columns follow at once, since a photo is of no use until it has both its labels.
    other_columns = [other for other in range(states.shape[1]) if other != column]
    screens = {}
    for screen_column in [column, *other_columns]:
        photos = chosen[states[chosen, screen_column] <= max(urgent_state, NEW)]
        if len(photos):
            screens[screen_column] = photos
    return screens


def _order_by_turns(
    photos: np.ndarray, suggested: np.ndarray, margins: np.ndarray, name_counts: np.ndarray
) -> np.ndarray:
    """Return the indices `photos` in an order for review that balances the predicted names.

    The name with the fewest photos so far, starting from `name_counts`, adds its PHOTOS_PER_TURN
    least certain photos, and this repeats. A tie goes to the name with the smallest margin.
    `suggested` and `margins` [N] are each photo's predicted name and its score margin.
    """
    photos = photos[np.lexsort((margins[photos], suggested[photos]))]  # by name, then by margin
    names = suggested[photos]
    start_of_name = np.searchsorted(names, names)
    rank_within_name = np.arange(len(photos)) - start_of_name
    smallest_margin_of_name = margins[photos[start_of_name]]
    count_before_turn = name_counts[names] + rank_within_name // PHOTOS_PER_TURN * PHOTOS_PER_TURN
    # `lexsort` sorts by its last key first.
    return photos[np.lexsort((rank_within_name, names, smallest_margin_of_name, count_before_turn))]
