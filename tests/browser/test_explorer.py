"""The explorer in real Chromium."""

import shutil

import numpy as np
import pytest
from playwright.sync_api import sync_playwright

import minirnn as mr
from minirnn import nn, viz

TOKENS = ["</script>", "<img src=x onerror=alert(1)>", "$", "\t", "🙂", "/*js*/", "<!--<script>", "\n", "$"]


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium") or shutil.which("chromium-browser"))


@pytest.fixture
def show(browser, tmp_path):
    """Opens a page from a file. Any error, dialog or request for something else fails the test."""
    page, trouble = browser.new_page(viewport={"width": 1200, "height": 800}), []
    page.on("pageerror", lambda error: trouble.append(error))
    page.on("dialog", lambda dialog: trouble.append(dialog))
    page.on("request", lambda request: request.url.endswith("page.html") or trouble.append(request))

    def show(html):
        (tmp_path / "page.html").write_text(html, "utf-8")
        page.goto((tmp_path / "page.html").as_uri())
        return page

    yield show
    page.close()
    assert trouble == []


def traced(layer, T=9):
    with mr.record(layer) as trace:
        result = layer(mr.randn(T, 3))
        (result[0] if isinstance(result, tuple) else result)[-1].sum().backward()
    return trace


def on_the_wires(page):
    return dict(text.split() for text in page.locator(".shown tspan").all_text_contents())


def test_tokens_stay_text_on_their_own_page_and_in_a_notebook(show):
    explorer = viz.explorer(traced(nn.LSTM(3, 4)), TOKENS)
    expected = [{"\t": "→\t", "\n": "↵\n"}.get(token, token) for token in TOKENS]
    assert show(explorer.html).locator("#text span").all_text_contents() == expected
    inline = show(f"<meta charset=utf-8>{explorer._repr_html_()}").frame_locator("iframe").locator("#text span")
    inline.first.wait_for()
    assert inline.all_text_contents() == expected


@pytest.mark.parametrize(
    "make",
    [
        lambda: nn.LSTM(3, 4, 2),
        lambda: nn.GRU(3, 4, bidirectional=True),
        lambda: nn.RNN(3, 4, 2),
        lambda: nn.TCN(3, [4, 4]),
    ],
)
def test_hovering_puts_that_steps_numbers_on_the_wires(make, show):
    run = traced(make())[""]
    page = show(viz.explorer(run, TOKENS).html)
    page.select_option("#layer", "1")
    page.select_option("#unit", "2")
    page.locator("#text span").nth(4).hover()
    shown, before = on_the_wires(page), 5 if "reverse" in run.labels[1] else 3
    assert len(shown) == 2 * (len(run.keys()) + len(run.state_names))
    for name, text in shown.items():
        expected = run[name.removesuffix("₋₁")][1, before if name.endswith("₋₁") else 4, 0, 2]
        assert float(text) == pytest.approx(expected, rel=0.06, abs=0)  # two digits are shown


def test_sorting_and_colouring(show):
    run = traced(nn.LSTM(3, 9))[""]
    page = show(viz.explorer(run, TOKENS).html)
    page.select_option("#quantity", label="f (gate)")
    page.select_option("#sort", "spread")
    f = run.gates["f"][0, :, 0]
    assert page.locator("#unit option").all_text_contents() == [str(unit) for unit in np.argsort(-f.std(0))]
    blues = page.eval_on_selector_all(
        "#text span", "spans => spans.map(s => +s.style.background.match(/(\\d+)\\)/)[1])"
    )
    np.testing.assert_allclose(blues, 255 - 225 * f[:, f.std(0).argmax()], atol=1)
    page.locator("#map").click(position={"x": 5, "y": 250})
    assert page.input_value("#unit") == str(f.std(0).argmin())


def test_clicking_shows_what_a_prediction_depends_on(show):
    trace = traced(nn.TCN(3, [16], 2))
    page = show(viz.explorer(trace, TOKENS, mr.trace.connectivity(trace, range(9))).html)
    page.locator("#text span").nth(5).click()
    coloured = page.eval_on_selector_all(
        "#text span", "spans => spans.map(s => s.style.background != 'rgb(255, 255, 255)')"
    )
    assert np.flatnonzero(coloured).tolist() == [3, 4, 5]
    page.click("#back")
    assert "of unit 0" in page.text_content("#caption")


def test_the_largest_page_works(show):
    page = show(viz.explorer(traced(nn.LSTM(3, 256), 1000), "abcd " * 200, np.tri(1000)).html)
    page.select_option("#quantity", label="dc (gradient)")
    page.select_option("#sort", "slowness")
    page.locator("#text span").nth(990).hover()
    assert "step 990" in page.text_content("#where")
