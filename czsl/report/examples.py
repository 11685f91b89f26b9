"""Test images and pairs worth a look, from the methods' predictions."""

from dataclasses import dataclass
from typing import Any

import pandas as pd

from czsl.vocabulary import Vocabulary

CARDS = 12
PAIRS = 8
ENOUGH_IMAGES = 5  # for a pair's accuracy to be worth ranking


@dataclass(frozen=True)
class Card:
    image: str
    thumbnail: str
    truth: str
    seen: bool
    answers: list[tuple[str, str, bool]]  # who, what, and whether that is right


class Examples:
    """`predictions` holds a predictions.json for each name. All are closed-world answers."""

    def __init__(
        self,
        predictions: dict[str, dict[str, Any]],
        vocabulary: Vocabulary,
        thumbnails: dict[str, str],
    ) -> None:
        self.vocabulary, self.thumbnails = vocabulary, thumbnails
        first = next(iter(predictions.values()))
        self.truth = pd.Series(first["labels"], first["images"])
        best = {name: [top[0] for top in own["closed"]] for name, own in predictions.items()}
        self.answers = pd.DataFrame(best, first["images"])
        self.right = self.answers.eq(self.truth, axis=0)
        self.seen = vocabulary.grid("train").ravel()

    def name(self, pair: int) -> str:
        return " ".join(self.vocabulary.names(divmod(pair, len(self.vocabulary.objects))))

    def agreed(self, names: list[str], right: bool) -> tuple[int, list[Card]]:
        return self._cards(names, (self.right[names] == right).all(axis=1))

    def disputed(self, names: list[str]) -> tuple[int, list[Card]]:
        """Where some are right and some wrong."""
        return self._cards(names, self.right[names].any(axis=1) & ~self.right[names].all(axis=1))

    def _cards(self, names: list[str], chosen: pd.Series) -> tuple[int, list[Card]]:
        """How many test images are chosen, and cards for a few of those with a thumbnail."""
        place = {image: index for index, image in enumerate(self.truth.index) if chosen.iloc[index]}
        cards = []
        for image in [image for image in self.thumbnails if image in place][:CARDS]:
            truth, answers = self.truth.iloc[place[image]], self.answers.iloc[place[image]]
            said = [(name, self.name(answers[name]), answers[name] == truth) for name in names]
            cards.append(
                Card(image, self.thumbnails[image], self.name(truth), self.seen[truth], said)
            )
        return int(chosen.sum()), cards

    def extremes(self, name: str) -> dict[str, list[dict[str, Any]]]:
        """The pairs on which a method is best and worst."""
        pairs = self.right[name].groupby(self.truth.to_numpy()).agg(["mean", "size"])
        common = pairs[pairs["size"] >= ENOUGH_IMAGES]
        pairs = common if len(common) >= 2 * PAIRS else pairs
        count = min(PAIRS, len(pairs) // 2)
        best = pairs.sort_values(["mean", "size"], ascending=False, kind="stable")[:count]
        worst = pairs.drop(best.index).sort_values(
            ["mean", "size"], ascending=[True, False], kind="stable"
        )[:count]
        return {
            kind: [
                {
                    "name": self.name(pair),
                    "seen": self.seen[pair],
                    "accuracy": 100 * mean,
                    "images": size,
                }
                for pair, mean, size in rows.itertuples()
            ]
            for kind, rows in (("Best", best), ("Worst", worst))
        }
