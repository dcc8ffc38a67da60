import pytest

from tests.support.batch import write_corpus

pytestmark = pytest.mark.image


def test_a_batch_runs_in_the_lite_image(batch, loaded_image, docker_client):
    corpus = write_corpus(batch.source, [22, 1])
    batch.output.mkdir()
    batch.output.chmod(0o777)

    def podbake(*arguments, output="rw"):
        """Raises unless it exits with 0."""
        return docker_client.containers.run(
            loaded_image("lite"),
            ["podbake", "batch", *arguments],
            volumes=[f"{batch.source}:/in:ro", f"{batch.output}:/out:{output}"],
            network_mode="none",
            read_only=True,
            remove=True,
        ).decode()

    assert podbake("/in", "/out", "--lang", "en").startswith("2 of 2 documents done")
    assert batch.pages() == corpus
    assert podbake("status", "/out", output="ro").startswith("finished")
