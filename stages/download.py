"""Put the data set's images on disk, and record where."""

from czsl.config import params, paths
from czsl.data.sources import benchmarks, shapes
from czsl.data.sources.location import Location
from czsl.pipeline import code_hashes, stage_config


def main() -> None:
    own = stage_config.settings("download")
    if (name := own["dataset"]) == "shapes":
        code = code_hashes.of(shapes.__name__, within=(shapes.__name__,))
        location = shapes.generate(params.Drawing(**own["source"]), code)
    elif name == "custom":
        location = Location(own["source"], in_store=False)
    else:
        location = benchmarks.fetch(name, params.Downloads(**own["source"]))
    location.write(paths.SOURCE)


if __name__ == "__main__":
    main()
