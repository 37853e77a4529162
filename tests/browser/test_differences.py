"""The result of `compare_values`, in a saved page."""

from playwright.sync_api import expect

import graphlens
from tests.divergence import cases


def test_the_page_opens_on_the_blamed_op_and_shows_both_sides_of_any_op(exported):
    result = graphlens.compare_values(*cases.frozen_direction())
    picture = exported(result).ready()
    sides = picture.inspector.get_by_role("group", name="Both sides")
    expect(picture.root.get_by_label("Legend")).to_contain_text("Error")
    finding = picture.root.get_by_role("region", name="Difference")
    expect(finding).to_contain_text("in step 1 (counted from 0)")
    expect(finding).to_contain_text("It reads another constant")
    expect(sides.locator(".legendtext")).to_have_text(["graph", "eager run"])
    expect(sides).to_contain_text("the step of the finding")

    picture.click("Mul")
    expect(sides).not_to_contain_text("the step of the finding")
    expect(sides.locator(".scatterlayer .trace")).to_have_count(2)
    finding.get_by_role("button", name="Go to the op").click()
    expect(sides).to_contain_text("the step of the finding")
