import pytest

from tests.support import free_port
from tests.support.batch import finish, wait_for, write_corpus
from tests.support.model_server import COMMAND
from tests.support.ray_cluster import ADDRESS, stop_node, two_nodes

pytestmark = pytest.mark.slow


def test_two_nodes_that_share_no_files_and_one_is_stopped(batch):
    corpus = write_corpus(batch.source, [45, 2, 1, 30, 21])
    batch.hold_after(10)
    served = {"PODBAKE_VLLM_COMMAND": " ".join(COMMAND)}
    # Ray takes a node's word for its GPUs, which is enough to schedule by them.
    nodes = two_nodes(batch.cwd, batch.source.parent, batch.env | served, "--num-gpus=1")
    with nodes as (cluster, second_node):
        batch.prefix = cluster.prefix
        batch.env |= cluster.env
        driver = batch.start("--ray", ADDRESS)

        def both_at_work():
            if driver.poll() is not None:
                pytest.fail(str(driver.communicate()))
            running = "SELECT DISTINCT worker_id FROM work_items WHERE status = 'running'"
            return batch.pages_read() > 5 and len(batch.query(running)) == 2

        wait_for(both_at_work)
        stop_node(second_node)
        batch.release()
        result = finish(driver)

        assert result.returncode == 0, result
        assert batch.pages() == corpus
        workers = batch.summary()["workers"]
        assert len({worker["ray_node"] for worker in workers}) == 2
        assert sorted(worker["deaths"] for worker in workers) == [0, 1]
        assert "its Ray actor was lost" in result.stderr
        assert not batch.processes("podbake.runtime")

        # An engine with a model gets an actor for each GPU that is left.
        batch.source, batch.output = batch.source / "doc01.pdf", batch.output.with_name("gpu")
        result = batch.run("--ray", ADDRESS, "--engine", "deepseek")
        assert result.returncode == 0, result
        assert len(batch.pages()["doc01"]) == 2 and all(batch.pages()["doc01"])
        workers = batch.summary()["workers"]
        assert [each["cuda_visible_devices"] for each in workers if each["pages_read"]] == ["0"]
        assert not batch.processes("podbake.runtime") + batch.processes("model_server")


def test_a_wrong_address_fails_at_once(batch):
    write_corpus(batch.source, [1])
    address = f"127.0.0.1:{free_port()}"
    result = batch.run("--ray", address)
    assert result.returncode == 2
    assert f"nothing answers at {address}" in result.stderr
