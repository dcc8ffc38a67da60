"""What a person does in the console, and what they look at."""

import json

from playwright.sync_api import expect

from tests.support.text_model import scan_of

INVOICE = scan_of("Cliente: Caffè Immaginario", "Partita IVA: 00743110158", "Totale: 1.250,00")


def read(tab, content, name="scan.png"):
    file = {"name": name, "mimeType": "application/octet-stream", "buffer": content}
    tab.get_by_label("Document").set_input_files(file)
    button(tab, "Read").click()


def button(scope, name):
    return scope.get_by_role("button", name=name, exact=True)


def choice(tab, name):
    return tab.get_by_role("combobox", name=name, exact=True)


def region(tab, name):
    return tab.get_by_role("region", name=name, exact=True)


def go(tab, view):
    tab.get_by_role("link", name=view).click()
    expect(tab.get_by_role("heading", level=1)).to_have_text(view)


def draft(tab):
    return json.loads(tab.get_by_label("Raw JSON").input_value())


def share_of_sheet(tab, box):
    sheet, drawn = tab.get_by_role("img", name="Page 1").bounding_box(), box.bounding_box()
    left, top = drawn["x"] - sheet["x"], drawn["y"] - sheet["y"]
    return [
        left / sheet["width"],
        top / sheet["height"],
        (left + drawn["width"]) / sheet["width"],
        (top + drawn["height"]) / sheet["height"],
    ]


def share_of(box, width, height):
    return [box[0] / width, box[1] / height, box[2] / width, box[3] / height]


def downloaded(tab, name):
    with tab.expect_download() as saved:
        button(tab, f"Download {name}").click()
    return saved.value.path().read_text(encoding="utf-8")
