"""What tells a caller of /models that a model's metadata has changed."""

from dataclasses import replace

from ndserve.server.repository.reports import ModelReport, Report, VersionReport, merge_reports
from tests.runtime.engines import engine_of
from tests.support.graphs import recurrent_network
from tests.support.slots import make_slot


def test_the_tag_is_the_same_for_the_same_model_and_covers_more_than_the_revision():
    def tag(revision="a", ignored=(), **settings):
        engine = engine_of(recurrent_network(), settings, revision=revision)
        engine.card = replace(engine.card, ignored=ignored)
        return make_slot(engine).metadata_tag

    assert tag() == tag()
    # A file's name need not be UTF-8.
    assert len({tag(), tag("b"), tag(batching=False), tag(ignored=("\udcff.bin",))}) == 4


def test_the_tag_changes_as_each_worker_takes_new_files():
    def merged(*tags):
        models = (ModelReport("m", (VersionReport("1", "ready", metadata_tag=x),)) for x in tags)
        [model] = merge_reports([Report(models=(model,)) for model in models])
        return model.default.metadata_tag

    assert len({merged("old", "old"), merged("new", "old"), merged("new", "new")}) == 3
    assert merged(None, "new") == merged("new", "new") and merged(None, None) is None
