"""Put the data set's images on disk, and record where."""

from czsl import params, paths
from czsl.datasets import benchmarks, shapes
from czsl.datasets.location import Location
from czsl.pipeline import current, outside


def main() -> None:
    with current.inputs("download", outside.download) as p:
        _run(p)


def _run(p: params.Params) -> None:
    match p.preset:
        case params.Shapes(source=drawing):
            location = shapes.generate(drawing)
        case params.Benchmark(source=downloads):
            location = benchmarks.fetch(p.dataset, downloads)
        case params.Custom(source=folder):
            location = Location(folder, in_store=False)
    location.write(paths.SOURCE)


if __name__ == "__main__":
    main()
