"""Gradio's own controls at a phone's width."""

import pytest

from ..browsing import open_tab

pytestmark = pytest.mark.browser


def test_no_dropdown_has_its_arrow_over_its_text(page, offline_server):
    page.set_viewport_size({"width": 390, "height": 844})
    open_tab(page, offline_server, "explore", "&recording=lookup")
    clearances = page.locator("input[role=combobox]:visible").evaluate_all(
        """(inputs) => inputs.map((input) =>
        input.parentElement.querySelector("svg").getBoundingClientRect().left
        - input.getBoundingClientRect().right + parseFloat(getComputedStyle(input).paddingRight))"""
    )
    assert min(clearances) >= 0
