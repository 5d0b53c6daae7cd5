"""The review page, in a real browser."""

from pathlib import Path

from pictures import fill_shapes, picture, rows, save

from coreshift.app.cli import main

AWKWARD = 'a "b", <img src=x onerror=alert(1)> <!--<script> é.png'


def test_marks_survive_a_reload_and_their_file_teaches_the_model(model, page, capsys):
    fill_shapes("in", 25, start=100)
    save(f"in/{AWKWARD}", picture(0))
    assert main(["predict", "model", "in", "--out", "out.csv", "--review", "review.html"]) == 0
    order = [row["path"] for row in sorted(rows("out.csv"), key=lambda row: -float(row["score"]))]
    events = []
    page.on("dialog", events.append)
    page.on("pageerror", events.append)
    page.on("request", lambda request: request.url.startswith(("file:", "data:", "blob:")) or events.append(request))
    page.goto(Path("review.html").resolve().as_uri())
    assert page.locator(".path").all_text_contents() == order[:20]
    assert order[0] == f"in/{AWKWARD}"
    assert page.evaluate("[...document.images].filter(image => image.naturalWidth).length") == 4 * 20

    for key in ["n", "f", "f", "ArrowUp", "u", *["ArrowDown"] * 19, "F"]:
        page.keyboard.press(key)
    page.reload()
    assert "2 fine, 1 novel" in page.text_content("#counts")
    with page.expect_download() as download:
        page.click("#save")
    download.value.save_as("labels.csv")
    assert [list(row.values()) for row in rows("labels.csv")] == [
        [order[0], "novel"],
        [order[1], "fine"],
        [order[21], "fine"],
    ]
    assert events == []
    assert main(["update", "model", "--labels", "labels.csv", "--out", "taught"]) == 0
    assert "Learnt 2 normal images" in capsys.readouterr().out


def test_a_narrow_window_shows_the_catches_beside_the_false_alarms(model, page):
    fill_shapes("good", 10, start=100)
    save("bad/a.png", picture(0))
    assert main(["evaluate", "model", "--normal", "good", "--novel", "bad", "--out", "results"]) == 0
    page.set_viewport_size({"width": 800, "height": 600})
    page.goto(Path("results/report.html").resolve().as_uri())
    column = page.get_by_role("columnheader", name="Caught").bounding_box()
    assert column["x"] + column["width"] <= 800
