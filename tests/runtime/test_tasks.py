import asyncio

from podbake.runtime.errors import Busy
from podbake.runtime.tasks import BackgroundTasks


async def _fail(error):
    raise error


def test_only_an_unexpected_failure_is_logged_and_no_task_stays(caplog):
    async def main():
        tasks = BackgroundTasks()
        endless = tasks.start(asyncio.Event().wait())
        await asyncio.wait([tasks.start(_fail(error)) for error in (Busy("full"), KeyError())])
        assert tasks == {endless}
        await tasks.cancel()
        assert endless.cancelled() and not tasks

    asyncio.run(main())
    assert [record.exc_info[0] for record in caplog.records] == [KeyError]
