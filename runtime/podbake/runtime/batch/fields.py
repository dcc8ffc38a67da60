"""Structured extraction as a worker's trade."""

from podbake.runtime.batch.messages import Emit, Finished, Ready, Task
from podbake.runtime.batch.own_engine import process_facts
from podbake.runtime.errors import OcrError
from podbake.runtime.extraction import Extractor, failure_of
from podbake.runtime.results import Document, Page

_DOCUMENTS_AT_ONCE = 8


class ExtractingTrade:
    def __init__(self, extractor: Extractor, schema_field: str) -> None:
        self._extractor = extractor
        self._schema = extractor.resolve(schema_field)

    async def alive(self) -> bool:
        return True

    async def prove(self) -> Ready:
        page = Page(index=0, text="Page one", width=320, height=96)
        sample = Document(engine="", num_pages=1, text=page.text, pages=[page])
        await self._extractor.extract(sample, self._schema)
        facts = {"schema": self._schema.name, **process_facts()}
        return Ready(slots=_DOCUMENTS_AT_ONCE, facts=facts)

    async def perform(self, task: Task, emit: Emit) -> Finished:
        assert task.document is not None
        try:
            structured = await self._extractor.extract(task.document, self._schema)
        except OcrError as error:
            await self.prove()  # a model that is down is no fault of this document
            return Finished(item=task.item, error=error.detail)
        # The extractor has already asked again with the errors.
        error_text = failure_of(structured)
        return Finished(item=task.item, structured=structured, error=error_text, final=True)
