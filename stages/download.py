"""Put the data set's images on disk, and record where."""

from czsl.config import params, paths
from czsl.data.sources import benchmarks, shapes
from czsl.data.sources.location import Location
from czsl.pipeline import stage_config
from czsl.pipeline.code_hashes import CodeHasher


def main() -> None:
    """Generate, download or locate the data set's images, and record where in data/source.json."""
    with stage_config.running("download") as stage:
        match stage.params.preset:
            case params.Shapes(source=drawing):
                code = CodeHasher().of_modules(shapes.__name__, within=(shapes.__name__,))
                location = shapes.generate(drawing, code)
            case params.Custom(source=folder):
                location = Location(folder, in_store=False)
            case params.Benchmark(source=downloads):
                location = benchmarks.fetch(stage.params.dataset, downloads)
        location.write(paths.SOURCE)


if __name__ == "__main__":
    main()
