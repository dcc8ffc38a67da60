"""What docling-core reads in each of a JSON list of DocTags pages, on a page of 1000 by 1500."""

import json
import sys

from docling_core.types.doc.document import DoclingDocument, DocTagsDocument
from PIL import Image


def described(item):
    cells = [
        [
            *(cell.start_row_offset_idx, cell.start_col_offset_idx, cell.row_span, cell.col_span),
            cell.text,
        ]
        for cell in (item.data.table_cells if hasattr(item, "data") else ())
    ]
    box = [round(edge) for edge in item.prov[0].bbox.as_tuple()]
    return [item.label.value, box, cells or getattr(item, "text", "")]


def items_of(tags):
    pages = DocTagsDocument.from_doctags_and_image_pairs([tags], [Image.new("L", (1000, 1500))])
    items = DoclingDocument.load_from_doctags(pages).iterate_items(
        included_content_layers={"body", "furniture"}
    )
    return [described(item) for item, _ in items]


json.dump([items_of(tags) for tags in json.load(sys.stdin)], sys.stdout)
