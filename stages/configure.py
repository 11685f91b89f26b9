"""Check a method's block, and write out the keys that its clusters and its training read.

The block also has keys that only scoring reads. They change neither file, and so train nothing.
"""

from czsl.config import paths
from czsl.formats import artifacts
from czsl.graph.clustering import Clustering
from czsl.pipeline import stage_config
from czsl.pipeline.settings import check_presets, resolve, training_keys
from stages import method_argument


def main(method: str) -> None:
    """Write the method's resolved keys into data/config/<method>."""
    with stage_config.running("configure", method) as stage:
        check_presets(stage.params)
        settings, _ = resolve(stage.params, method)
        artifacts.write_json(paths.config(method, "train"), training_keys(settings))
        clustering = {}
        if isinstance(settings.params, Clustering):
            keys = settings.params.model_dump(include=set(Clustering.model_fields))
            clustering = {"params": keys, "automatic": settings.automatic}
        artifacts.write_json(paths.config(method, "clusters"), clustering)


if __name__ == "__main__":
    main(method_argument())
