"""The HTML report, in a real Chromium."""

import pytest
from helpers import make_rows

from headwise import InputError

HOSTILE = "</script><img src=x onerror=\"document.title='run'\"><b id=bold>"
LABELS = ("账单", "توصيل الطلب", HOSTILE)


def test_the_report_works_offline_and_users_text_stays_text(train, tmp_path, open_report):
    rows = make_rows(700, LABELS)
    test = [*rows[600:], (f"{HOSTILE} parcel", LABELS[0]), ("أين طلبي؟", LABELS[1]), rows[0]]
    train(rows[:600], test=test, epochs=2)
    page = open_report(tmp_path / "model.report.html")
    assert page.title() == "model: headwise report" and not page.locator("img, #bold").count()
    assert page.locator("body > [id], h1").evaluate_all("all => all.map(e => e.id)")[:7] == [
        *("verdict", "curves", "confusions", "plots", "findings", "rows", "exhibits")
    ]
    assert page.locator("svg").count() == 4
    assert sorted(page.locator(".matrix th[scope=row]").all_text_contents()) == sorted(LABELS)
    page.fill("#search", "أين")
    cell = page.locator("#found td:nth-child(3)").first
    assert cell.text_content() == "أين طلبي؟"
    assert cell.evaluate("cell => getComputedStyle(cell).direction") == "rtl"
    page.fill("#search", "<b id=bold> PARCEL")
    assert {*page.locator("#found td:nth-child(3)").all_text_contents()} == {f"{HOSTILE} parcel"}


def test_77_classes_fit_the_page_and_stay_legible(train, tmp_path, open_report):
    rows = [
        (text, f"a_long_name_of_intent_{n % 77}") for n, (text, _) in enumerate(make_rows(1800))
    ]
    train(rows[:1200], test=rows[1200:], effort="quick")
    page = open_report(tmp_path / "model.report.html")
    assert page.locator(".matrix th[scope=row]").count() == 77
    assert page.locator(".scroll").evaluate("e => e.scrollWidth <= e.clientWidth")
    assert page.locator(".matrix").evaluate("e => parseFloat(getComputedStyle(e).fontSize)") >= 11


def test_only_our_own_report_is_replaced(train, tmp_path):
    (tmp_path / "mine.report.html").write_text("precious")
    with pytest.raises(InputError, match="not a headwise report"):
        train(out="mine")
    train(effort="quick")
    train(effort="quick", overwrite=True, no_report=True)
    assert not (tmp_path / "model.report.html").exists()
