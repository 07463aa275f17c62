"""Links lead somewhere, and the lists of pages, playgrounds and names are whole."""

import inspect
import math
import re
from itertools import pairwise
from urllib.parse import unquote, urlsplit

import pintcomm
from tests.docs.pages import PAGES, inline, on_each_page, tokens
from tests.support.launch import ROOT
from tests.support.ranks import on_ranks


def links(page):
    """The (file, anchor) of each link and image that stays in the repository."""
    found = inline(page, "link_open", "image")
    urls = (urlsplit(link.attrGet("href") or link.attrGet("src")) for link in found)
    return [
        ((page.parent / url.path).resolve() if url.path else page, unquote(url.fragment))
        for url in urls
        if not url.scheme
    ]


def anchors(page):
    titles = (text.content for tag, text in pairwise(tokens(page)) if tag.type == "heading_open")
    return {re.sub(r"[^\w\- ]", "", title.lower()).replace(" ", "-") for title in titles}


@on_each_page
def test_links_resolve(page):
    broken = [
        f"{file}#{anchor}"
        for file, anchor in links(page)
        if not file.exists() or (anchor and anchor not in anchors(file))
    ]
    assert not broken


def test_every_page_and_playground_is_listed():
    assert not set(PAGES[1:]) - {file for file, _ in links(ROOT / "README.md")}
    listed = {file for file, _ in links(ROOT / "docs" / "tutorial.md")}
    assert not set((ROOT / "playgrounds").glob("*.py")) - listed


def parameters(function):
    """Names, kinds and defaults. Whether a dataclass has a default factory shows as `...`."""
    signature = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    return [
        (p.name, p.kind, ... if repr(p.default) == "<factory>" else p.default)
        for p in signature.parameters.values()
        if p.name != "self"
    ]


@on_ranks(1)
def test_the_api_page_has_every_name_with_its_signature(world):
    quoted = [code.content for code in inline(ROOT / "docs" / "api.md", "code_inline")]
    assert not {*pintcomm.__all__, "ivp"} - {re.match(r"\w*", text)[0] for text in quoted}
    names = {name: getattr(pintcomm, name) for name in dir(pintcomm)}
    calls = [call for text in quoted if (call := re.fullmatch(r"([\w.]+)\((.*)\)", text))]
    assert len(calls) > 20
    for call in calls:
        stated = parameters(eval(f"lambda {call[2]}: 0", {**names, "inf": math.inf}))
        real = parameters(eval(call[1], names))
        assert [entry[:2] for entry in stated] == [entry[:2] for entry in real], call[0]
        for (name, _, said), (_, _, default) in zip(stated, real, strict=True):
            assert default is ... or said == default, (call[1], name)
