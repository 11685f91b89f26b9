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
    """Validate a method's section of params.yaml, and write it out with `auto` values resolved.

    data/config/<method> gets one JSON file of the keys that training reads and one of those that
    clustering reads, so that DVC reruns those stages only when their own keys change.
    """
    with stage_config.running("configure", method) as stage:
        check_presets(stage.params)
        settings, _ = resolve(stage.params, method)
        artifacts.write_json(paths.config(method, "train"), training_keys(settings))
        clustering = {}
        if type(settings.params).make_inputs is Clustering.make_inputs:
            keys = settings.params.model_dump(include=set(Clustering.model_fields))
            clustering = {"params": keys, "automatic": settings.automatic}
        artifacts.write_json(paths.config(method, "clusters"), clustering)


if __name__ == "__main__":
    main(method_argument())
