"""Which photos a person sees next. A round is a screenful of photos, once for each open column."""

import numpy as np

from czsl.curation.review.suggestions import NONE

SCREEN, GROUP = 24, 8  # photos, and photos of one name while others wait for their turn
DISPUTED, BEGUN, NEW, AGREED, CLOSED = range(5)  # what a cell is, the most urgent first


def states(suggested: np.ndarray, labels: np.ndarray, decided: np.ndarray) -> np.ndarray:
    """All are [N, C]. A photo with no suggestion yet counts as closed."""
    labelled, is_decided = labels != NONE, decided != NONE
    begun = (labelled | is_decided).any(1, keepdims=True)
    conditions = is_decided | (suggested == NONE), labelled & (labels != suggested), labelled, begun
    return np.select(conditions, (CLOSED, DISPUTED, AGREED, BEGUN), NEW)


def choose(
    state: np.ndarray, suggested: np.ndarray, leads: np.ndarray, turns: list[np.ndarray]
) -> dict[int, np.ndarray]:
    """The photos of each column's screen, by column. `turns` counts each name's photos so far."""
    if (urgency := state.min(initial=CLOSED)) == CLOSED:
        return {}
    is_due = state == urgency
    if urgency == DISPUTED:
        column = int(np.where(is_due, leads, -np.inf).max(0).argmax())
        due = np.flatnonzero(is_due[:, column])
        return {column: due[np.argsort(-leads[due, column], kind="stable")[:SCREEN]]}
    columns = np.flatnonzero(is_due.any(0)).tolist()
    column = min(columns, key=lambda c: turns[c][suggested[is_due[:, c], c]].min())
    due = np.flatnonzero(is_due[:, column])
    due = due[np.lexsort((leads[due, column], suggested[due, column]))]
    names = suggested[due, column]
    # Each name offers its doubtful photos a group at a time, and the name with the fewest leads.
    earlier = np.arange(len(due)) - np.searchsorted(names, names)
    least = leads[due[np.searchsorted(names, names)], column]
    chosen = due[
        np.lexsort((earlier, names, least, turns[column][names] + earlier // GROUP * GROUP))[
            :SCREEN
        ]
    ]
    # The other columns follow at once, since a photo is of no use until it has both its labels.
    screens = {
        c: chosen[state[chosen, c] <= max(urgency, NEW)] for c in [column, *range(state.shape[1])]
    }
    return {c: photos for c, photos in screens.items() if len(photos)}
