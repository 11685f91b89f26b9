"""Check the labels and every image, and divide them into train, val and test."""

from czsl import artifacts, errors, params, paths
from czsl.datasets import benchmarks, checks, custom, thumbnails
from czsl.datasets.location import Location


def main() -> None:
    p = params.load()
    folder, split = Location.read(paths.SOURCE).folder(), p.preset.split
    if isinstance(split, params.Counts):
        listing = benchmarks.read(p.dataset, folder, split)
        manifest = checks.build(p.dataset, folder, listing, params.Splitting(), official=True)
    else:
        manifest = checks.build(p.dataset, folder, custom.read(folder), split)
    manifest.vocabulary.write(paths.VOCABULARY)
    artifacts.write_json(paths.THUMBNAILS, {"images": thumbnails.sample(manifest, folder)})
    manifest.write(paths.MANIFEST)


if __name__ == "__main__":
    errors.run(main)
