"""The seen-unseen curves as tables, for `dvc plots`."""

import pandas as pd

from czsl.formats.spreadsheets import to_csv
from czsl.report.figures import Results


def curves_csv(results: Results, world: str) -> str:
    """Test curves. `point` keeps their order, since a curve can pass one x several times."""
    curves = [
        pd.DataFrame({"method": method, **result["curves"]["test"][world]}).rename_axis("point")
        for method, result in results.items()
    ]
    return to_csv(pd.concat(curves).reset_index().round(2))
